package meters

import (
	"context"

	"xtop/gpu/meters/internal/iokit"
	"xtop/internal/fault"
	"xtop/internal/target"
)

func openRegistry(pids func() []int) (*direct, error) {
	m, err := iokit.Open()
	if err != nil {
		return nil, err
	}
	if len(m.Devices()) == 0 {
		return nil, fault.New("CPU views work", "the I/O Registry lists no GPU")
	}
	return &direct{machine: m, label: "IOKit", pids: pids}, nil
}

func openSource(context.Context, string) (s source, done func(), err error) {
	d, err := openRegistry(everyone)
	if err != nil {
		return nil, nil, err
	}
	return d, func() {}, nil
}

func run(ctx context.Context, config Config, t timing) error {
	c := &collector{Config: config, timing: t, watched: map[string]*gpu{}}
	d, err := openRegistry(c.pids)
	if err == nil {
		c.readDirectly(ctx, d)
	}
	return err
}

// owners has nothing to work out, for macOS numbers processes in one way.
type owners struct{ ours, recognised bool }

func (*owners) update([]*target.Process)          {}
func (*owners) find(pid int) (int, bool)          { return pid, true }
func (*owners) findOnMachine(pid int) (int, bool) { return pid, true }
func (*owners) holdsDevice(int) bool              { return false }
func isGPUProcess(int) bool                       { return true }
