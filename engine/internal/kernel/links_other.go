//go:build !linux

package kernel

import (
	"errors"
	"io"

	"github.com/cilium/ebpf"
)

func (m *Map) readPerfEvents() error { return errors.ErrUnsupported }

func attachToPrints(*ebpf.Program) (io.Closer, error) { return nil, errors.ErrUnsupported }

func (Site) attach(int, *ebpf.Program, uint64) (io.Closer, error) { return nil, errors.ErrUnsupported }
