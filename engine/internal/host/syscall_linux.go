package host

import "golang.org/x/sys/unix"

// Syscall makes a system call, and returns its result or its negated error number.
func Syscall(w [7]uint64) uint64 {
	result, _, errno := unix.Syscall6(uintptr(w[0]), uintptr(w[1]), uintptr(w[2]), uintptr(w[3]), uintptr(w[4]), uintptr(w[5]), uintptr(w[6]))
	if errno != 0 {
		return -uint64(errno)
	}
	return uint64(result)
}
