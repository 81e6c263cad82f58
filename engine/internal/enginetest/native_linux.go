//go:build amd64 || arm64

package enginetest

import "unsafe"

// Clobbers calls code with the arguments 1 to 5, and reports whether that changed a register that C functions keep.
func Clobbers(code, top unsafe.Pointer) bool

// Helper returns the address of a C function that packs the low bytes of its five arguments, the first highest,
// above a byte that says how far its stack is from alignment. It overwrites the argument registers.
func Helper() uint64

func helper() //nolint:unused // Helper returns its address
