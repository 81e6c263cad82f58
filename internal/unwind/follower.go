package unwind

import "xtop/internal/unwind/internal/cfi"

// A slot is a place on the stack.
type slot struct {
	offset int64
	used   bool
}

// A follower reads the instructions from which each processor infers its rules.
type follower struct {
	read   cfi.Reader
	budget int
	code   [512]byte
	addr   uint64 // of code
	size   int
}
