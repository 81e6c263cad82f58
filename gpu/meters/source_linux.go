package meters

import (
	"context"
	"errors"
	"slices"
	"time"

	"xtop/gpu/meters/internal/drm"
	"xtop/gpu/meters/internal/protocol"
	"xtop/internal/fault"
	"xtop/internal/target"
)

// A source answers for the GPUs of one driver interface. One goroutine uses it at a time.
type source interface {
	name() string
	devices() []protocol.Device
	ask(ctx context.Context, patience time.Duration, request protocol.Request) ([]protocol.State, error)
}

func (h *helper) name() string               { return "NVML" }
func (h *helper) devices() []protocol.Device { return h.Devices }

// files is the source of AMD and Intel GPUs.
type files struct {
	machine *drm.Machine
	pids    func() []int
	pending chan []protocol.State // set while a read has not returned
}

// openFiles returns nil if there is no such GPU.
func openFiles(root string, pids func() []int) *files {
	if m := drm.Open(root); len(m.Devices()) > 0 {
		return &files{machine: m, pids: pids}
	}
	return nil
}

func (f *files) name() string               { return "DRM" }
func (f *files) devices() []protocol.Device { return f.machine.Devices() }

// ask reads on another goroutine, because the files of a GPU that is being reset block.
func (f *files) ask(ctx context.Context, patience time.Duration, request protocol.Request) ([]protocol.State, error) {
	if f.pending == nil {
		answer, pids := make(chan []protocol.State, 1), f.pids()
		f.pending = answer
		go func() { answer <- f.machine.Answer(request, pids, time.Now()) }()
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

// openSource starts NVML for a single question, or else takes the files. The caller calls done.
func openSource(ctx context.Context, root string) (s source, done func(), err error) {
	h, err := startHelper()
	if err == nil {
		if err = h.greet(ctx, queryPatience); err == nil {
			return h, h.stop, nil
		}
		h.stop()
	}
	everyone := func() []int {
		pids, _ := target.All()
		return pids
	}
	if f := openFiles(root, everyone); f != nil && !errors.Is(err, errHung) {
		return f, func() {}, nil
	}
	return nil, nil, err
}
