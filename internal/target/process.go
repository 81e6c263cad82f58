// Package target is xtop's view of the processes it profiles: their threads, mappings and memory.
// Everything read from a target is untrusted.
package target

import "errors"

// ErrGone reports that a process or thread has ended.
var ErrGone = errors.New("no such process")

// Info is what a process says of itself at one instant.
type Info struct {
	PID, PPID int
	UID       int
	Name      string
	Command   []string
	Rank      int // recorder.NoRank outside a distributed job
}

// A Mapping is a range of a process's address space.
type Mapping struct {
	Start, End    uint64
	Offset        uint64
	Device, Inode uint64
	Path          string // as the target sees it, or "[vdso]", or empty
	Deleted       bool
	Write, Exec   bool
	// MachO is set for the code of an image that dyld lists. Device and Inode are then the halves of its id.
	MachO bool
}

// Contains reports whether addr lies in the mapping.
func (m Mapping) Contains(addr uint64) bool { return m.Start <= addr && addr < m.End }
