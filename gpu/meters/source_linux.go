package meters

import (
	"cmp"
	"context"
	"errors"
	"time"

	"xtop/gpu/meters/internal/drm"
	"xtop/gpu/meters/internal/protocol"
)

func (h *helper) name() string               { return "NVML" }
func (h *helper) driver() string             { return cmp.Or(h.Driver, "unknown") }
func (h *helper) devices() []protocol.Device { return h.Devices }

// openFiles returns the source of AMD and Intel GPUs, or nil if there is none.
func openFiles(root string, pids func() []int) *direct {
	if m := drm.Open(root); len(m.Devices()) > 0 {
		return &direct{machine: m, label: "DRM", pids: pids}
	}
	return nil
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
	if f := openFiles(root, everyone); f != nil && !errors.Is(err, errHung) {
		return f, func() {}, nil
	}
	return nil, nil, err
}

func run(ctx context.Context, config Config, t timing) error {
	c := &collector{Config: config, timing: t, watched: map[string]*gpu{}, source: "NVML"}
	started := false // NVML has worked
	for backOff := c.interval; ; backOff = min(2*backOff, c.maxBackOff) {
		h, err := startHelper()
		began := time.Now()
		if err == nil {
			if err = c.greet(ctx, h); err == nil {
				started, err = true, c.read(ctx, h)
			}
			h.stop()
		}
		if ctx.Err() != nil {
			return nil
		}
		if !started && !errors.Is(err, errHung) {
			return c.collectFiles(ctx, err)
		}
		c.degrade(err)
		if time.Since(began) > c.maxBackOff {
			backOff = c.interval
		}
		if h != nil { // helpers that are stuck in the kernel must not pile up
			select {
			case <-h.ended:
			case <-ctx.Done():
			}
		}
		if !sleep(ctx, backOff) {
			return nil
		}
	}
}

// greet waits for a helper to start NVML, and says so if that is slow.
func (c *collector) greet(ctx context.Context, h *helper) error {
	err := h.greet(ctx, c.patience)
	if errors.Is(err, errHung) {
		c.degrade(err)
		err = h.greet(ctx, c.startPatience)
	}
	return err
}

// collectFiles reads AMD and Intel GPUs. If there is none, it returns why NVML did not start.
func (c *collector) collectFiles(ctx context.Context, noNVML error) error {
	f := openFiles(cmp.Or(c.root, "/"), c.pids)
	if f == nil {
		return noNVML
	}
	c.readDirectly(ctx, f)
	return nil
}
