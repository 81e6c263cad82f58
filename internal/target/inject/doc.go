// Package inject maps memory into a running process, or loads a library there from xtop's memory.
//
// It borrows a thread for a few system calls, or at a safe point to start another, which does the loading. The
// borrowed thread puts itself back, so xtop may die at any instant. docs/injection.md has the steps and the limits.
package inject

import (
	"os"
	"strconv"
)

//go:generate stub/build.sh

// A Library is a shared object and the function to call in it.
type Library struct {
	// Name shows in the target's mappings as "/memfd:Name".
	Name  string
	Image []byte
	// Entry names a function `int Entry(void)` that returns 0 on success. It runs with signals blocked, on a thread
	// that ends when it returns, and must not wait for the target's own threads.
	Entry string
}

// An EntryError is the non-zero result of a library's entry function.
type EntryError int

func (e EntryError) Error() string { return "the entry function returned " + strconv.Itoa(int(e)) }

// A Region is memory for Map to map.
type Region struct {
	Addr, Size  uint64
	Prot, Flags int      // as for mmap; without MAP_FIXED, it is an error if Addr is taken
	File        *os.File // nil for anonymous memory
	Advice      int      // for madvise, if the kernel knows it
}

// ResumeMark follows, on the stack of a borrowed thread, the address at which the thread will go on.
const ResumeMark = 0x656d_7573_6572_7478
