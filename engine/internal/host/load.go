//go:build (linux || darwin || freebsd) && (amd64 || arm64)

package host

import (
	"fmt"
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Supported says whether the helpers, which make Linux's system calls, can run here.
const Supported = runtime.GOOS == "linux"

// Load copies linked code into memory that is writable first and executable afterwards, never both.
// On arm64 the kernel synchronises the instruction cache at that change. macOS allows it without MAP_JIT, except under
// the hardened runtime.
func Load(image []byte) (*Program, error) {
	pages, err := unix.Mmap(-1, 0, len(image), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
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

// call passes five arguments and top to code, in the C calling convention. Since top escapes, it is in the heap,
// which does not move.
func call(code, top unsafe.Pointer, args [5]uint64) uint64
