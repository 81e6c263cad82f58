//go:build amd64 || arm64

package host

import (
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Supported says whether generated code can run here.
const Supported = true

// Load copies linked code into memory that is writable first and executable afterwards, never both.
// On arm64 the kernel synchronises the instruction cache at that change.
func Load(image []byte) (*Program, error) {
	pages, err := unix.Mmap(-1, 0, len(image), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return nil, fmt.Errorf("map memory for generated code: %w", err)
	}
	copy(pages, image)
	p := &Program{pages}
	if err := unix.Mprotect(pages, unix.PROT_READ|unix.PROT_EXEC); err != nil {
		p.Close()
		return nil, fmt.Errorf("make generated code executable: %w", err)
	}
	return p, nil
}

// Close frees the code, which must not be running.
func (p *Program) Close() {
	_ = unix.Munmap(p.image) // fails only for what is not mapped
	p.image = nil
}

// Syscall makes a system call, and returns its result or its negated error number.
func Syscall(w [7]uint64) uint64 {
	result, _, errno := unix.Syscall6(uintptr(w[0]), uintptr(w[1]), uintptr(w[2]), uintptr(w[3]), uintptr(w[4]), uintptr(w[5]), uintptr(w[6]))
	if errno != 0 {
		return -uint64(errno)
	}
	return uint64(result)
}

// call passes five arguments and top to code, in the C calling convention. Since top escapes, it is in the heap,
// which does not move.
func call(code, top unsafe.Pointer, args [5]uint64) uint64
