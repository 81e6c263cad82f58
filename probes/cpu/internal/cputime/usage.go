package cputime

import (
	"bytes"
	"strconv"
	"time"
)

// Usage is CPU time by where it was spent.
type Usage struct{ User, Kernel time.Duration }

// Total returns both parts together.
func (u Usage) Total() time.Duration { return u.User + u.Kernel }

// Plus returns the sum of u and v.
func (u Usage) Plus(v Usage) Usage { return Usage{u.User + v.User, u.Kernel + v.Kernel} }

// beyond returns what u has more than v, in each part.
func (u Usage) beyond(v Usage) Usage { return Usage{max(0, u.User-v.User), max(0, u.Kernel-v.Kernel)} }

// A statement is what /proc/PID/stat says of a process's CPU time.
type statement struct {
	parent      int
	started     int64 // tells the process from a later one with its pid
	own, reaped Usage // reaped is that of the descendants that it has waited for
}

func parseStatement(text []byte) (s statement, ok bool) {
	const tick = 10 * time.Millisecond
	fields := bytes.Fields(text[bytes.LastIndexByte(text, ')')+1:])
	if len(fields) < 20 {
		return s, false
	}
	field := func(number int) int64 { // numbered as in proc_pid_stat(5)
		value, _ := strconv.ParseUint(string(fields[number-3]), 10, 39) // so that ticks fit a Duration
		return int64(value)
	}
	usage := func(first int) Usage {
		return Usage{time.Duration(field(first)) * tick, time.Duration(field(first+1)) * tick}
	}
	return statement{parent: int(field(4)), started: field(22), own: usage(14), reaped: usage(16)}, true
}
