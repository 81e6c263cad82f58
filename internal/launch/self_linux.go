package launch

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

func ownProgram() string { return "/proc/self/exe" }

func takeName(text string) {
	if name, err := unix.BytePtrFromString(text); err == nil {
		_, _, _ = unix.Syscall(unix.SYS_PRCTL, unix.PR_SET_NAME, uintptr(unsafe.Pointer(name)), 0)
	}
}
