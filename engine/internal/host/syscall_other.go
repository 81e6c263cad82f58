//go:build !linux

package host

// Syscall is never called on this platform.
func Syscall([7]uint64) uint64 { panic("BUG: no helper can run here") }
