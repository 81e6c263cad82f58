//go:build linux || darwin

package meters

import (
	"context"
	"slices"
	"time"

	"xtop/gpu/meters/internal/protocol"
	"xtop/internal/fault"
	"xtop/internal/target"
)

// A source answers for the GPUs of one driver interface. One goroutine uses it at a time.
type source interface {
	name() string
	// driver is the version of NVIDIA's, whose pids need not be ours, or else empty.
	driver() string
	devices() []protocol.Device
	ask(ctx context.Context, patience time.Duration, request protocol.Request) ([]protocol.State, error)
}

// A machine is GPUs that xtop reads without a helper.
type machine interface {
	Devices() []protocol.Device
	Answer(request protocol.Request, pids []int, now time.Time) []protocol.State
}

// direct is the source of a machine.
type direct struct {
	machine
	label   string
	pids    func() []int
	pending chan []protocol.State // set while a read has not returned
}

func (f *direct) name() string               { return f.label }
func (f *direct) driver() string             { return "" }
func (f *direct) devices() []protocol.Device { return f.Devices() }

func everyone() []int {
	pids, _ := target.All()
	return pids
}

// ask reads on another goroutine, because a GPU that is being reset blocks its readers.
func (f *direct) ask(ctx context.Context, patience time.Duration, request protocol.Request) ([]protocol.State, error) {
	if f.pending == nil {
		answer, pids := make(chan []protocol.State, 1), f.pids()
		f.pending = answer
		go func() { answer <- f.Answer(request, pids, time.Now()) }()
	}
	select {
	case states := <-f.pending:
		f.pending = nil
		// The answer may be to an earlier request.
		return slices.DeleteFunc(states, func(s protocol.State) bool {
			return !slices.Contains(request.Read, s.UUID) && !slices.Contains(request.List, s.UUID)
		}), nil
	case <-time.After(patience):
		return nil, fault.New("CPU views work. Look for GPU errors with: sudo dmesg", "the GPU's driver did not answer in %v", patience)
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}
