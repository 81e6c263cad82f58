//go:build !(linux || darwin || freebsd) || !(amd64 || arm64)

package host

import (
	"errors"
	"fmt"
	"runtime"
	"unsafe"
)

// Supported says whether the helpers can run here.
const Supported = false

// Load fails on this platform.
func Load([]byte) (*Program, error) {
	return nil, fmt.Errorf("generated code cannot run on %s/%s: %w", runtime.GOOS, runtime.GOARCH, errors.ErrUnsupported)
}

// Close has nothing to free.
func (p *Program) Close() {}

func call(unsafe.Pointer, unsafe.Pointer, [5]uint64) uint64 {
	panic("BUG: no Program can have been loaded")
}
