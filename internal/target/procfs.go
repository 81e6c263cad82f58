package target

import (
	"bytes"
	"errors"
	"os"
	"strconv"
	"strings"
	"time"

	"xtop/recorder"
)

// Stat is the scheduler's account of a thread or process.
type Stat struct {
	Name    string
	State   byte // R running, S sleeping, D in the kernel, T or t stopped, Z or X dead
	PPID    int
	CPU     time.Duration
	Reaped  time.Duration // the CPU time of the children that it has waited for, and of theirs
	Threads int
	RSS     int64 // bytes
	Kernel  bool  // a kernel thread, with no program

	MinorFaults, MajorFaults int64

	// Off Linux, and where the system tells: how often a thread has left the CPU, how often in order to wait, and for what.
	Switches, Sleeps int64
	WaitChannel      string

	started   uint64
	exiting   bool
	secondary bool // not its process's first thread, and so has no exit signal
}

// Dead reports whether the thread has exited.
func (s Stat) Dead() bool { return s.State == 'Z' || s.State == 'X' }

const clockTick = 10 * time.Millisecond // USER_HZ is 100 on every Linux that we run on

const (
	exitingFlag      = 0x4      // PF_EXITING
	kernelThreadFlag = 0x200000 // PF_KTHREAD
)

// Status is the text of a status file: lines of "Name:<tab>value". A missing field is empty, or zero.
type Status string

// Field returns the value of a field.
func (s Status) Field(name string) string {
	for line := range strings.Lines(string(s)) {
		if key, value, _ := strings.Cut(line, ":"); key == name {
			return strings.TrimSpace(value)
		}
	}
	return ""
}

// Number returns the value of a decimal field.
func (s Status) Number(name string) int {
	value, _ := strconv.Atoi(s.Field(name))
	return value
}

// Bits returns the value of a hexadecimal field.
func (s Status) Bits(name string) uint64 { return hex(s.Field(name)) }

// parseStat reads "pid (name) state ppid …". The name may hold any byte, parentheses too.
func parseStat(text []byte) (Stat, error) {
	opening, closing := bytes.IndexByte(text, '('), bytes.LastIndexByte(text, ')')
	fields := strings.Fields(string(text[closing+1:]))
	if opening < 0 || closing < opening || len(fields) < 36 {
		return Stat{}, errors.New("malformed stat file")
	}
	field := func(number int) int64 { // numbered as in proc_pid_stat(5)
		value, _ := strconv.ParseInt(fields[number-3], 10, 64)
		return value
	}
	return Stat{
		Name:        string(text[opening+1 : closing]),
		State:       fields[0][0],
		PPID:        int(field(4)),
		CPU:         time.Duration(field(14)+field(15)) * clockTick,
		Reaped:      time.Duration(field(16)+field(17)) * clockTick,
		Threads:     int(field(20)),
		MinorFaults: field(10),
		MajorFaults: field(12),
		Kernel:      field(9)&kernelThreadFlag != 0,
		exiting:     field(9)&exitingFlag != 0,
		started:     uint64(field(22)),
		secondary:   field(38) == -1,
		RSS:         field(24) * int64(os.Getpagesize()),
	}, nil
}

// parseMappings reads lines of "start-end rwxp offset major:minor inode path".
func parseMappings(text []byte) []Mapping {
	var mappings []Mapping
	for line := range strings.Lines(string(text)) {
		fields := strings.SplitN(strings.TrimSuffix(line, "\n"), " ", 6)
		if len(fields) < 5 || len(fields[1]) < 3 {
			continue
		}
		start, end, _ := strings.Cut(fields[0], "-")
		major, minor, _ := strings.Cut(fields[3], ":")
		m := Mapping{
			Start: hex(start), End: hex(end), Offset: hex(fields[2]), Device: hex(major)<<32 | hex(minor),
			Write: fields[1][1] == 'w', Exec: fields[1][2] == 'x',
		}
		m.Inode, _ = strconv.ParseUint(fields[4], 10, 64)
		if len(fields) == 6 {
			m.Path, m.Deleted = strings.CutSuffix(strings.TrimLeft(fields[5], " "), " (deleted)")
			m.Path = strings.Clone(m.Path) // a kept mapping must not keep the whole text
		}
		if m.Start < m.End {
			mappings = append(mappings, m)
		}
	}
	return mappings
}

func hex(text string) uint64 {
	value, _ := strconv.ParseUint(text, 16, 64)
	return value
}

// rank finds a process's rank in the variables that torchrun, MPI and Slurm set, the innermost launcher's first.
func rank(environment []string) int {
	for _, name := range []string{"RANK=", "OMPI_COMM_WORLD_RANK=", "PMI_RANK=", "SLURM_PROCID="} {
		for _, entry := range environment {
			if text, ok := strings.CutPrefix(entry, name); ok {
				if value, err := strconv.Atoi(text); err == nil && value >= 0 {
					return value
				}
			}
		}
	}
	return recorder.NoRank
}

// Blocked is the place at which a thread has entered the kernel and waits.
type Blocked struct {
	Call   int // the system call's number; negative in a page fault or a stop
	Args   [6]uint64
	SP, PC uint64
}

// parseBlocked reads "running", "-1 sp pc", or a call's number, its six arguments, sp and pc.
func parseBlocked(text string) Blocked {
	fields := strings.Fields(strings.ReplaceAll(text, "0x", ""))
	if len(fields) != 3 && len(fields) != 9 {
		return Blocked{}
	}
	last := len(fields) - 1
	b := Blocked{SP: hex(fields[last-1]), PC: hex(fields[last])}
	b.Call, _ = strconv.Atoi(fields[0])
	for i, field := range fields[1 : last-1] {
		b.Args[i] = hex(field)
	}
	return b
}

// splitStrings divides a list of NUL-terminated strings.
func splitStrings(text []byte) []string {
	if text = bytes.TrimRight(text, "\x00"); len(text) == 0 {
		return nil
	}
	return strings.Split(string(text), "\x00")
}
