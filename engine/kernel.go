package engine

import (
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"

	"github.com/cilium/ebpf"

	"xtop/engine/internal/abi"
	"xtop/engine/internal/kernel"
	"xtop/engine/internal/object"
)

// InKernel is Instantiate for the Linux kernel, which needs root, or CAP_BPF and CAP_PERFMON. The kernel cannot reach
// an arena, so an object with one program that needs the kernel goes there whole, and its programs share their maps
// as they do under libbpf. The kernel verifies each program when it is first asked for.
//
// earlier is nil, or another instance in the kernel.
func InKernel(o *Object, earlier *Instance) (*Instance, error) {
	var prints *kernel.Map
	if earlier != nil {
		if earlier.inKernel == nil {
			return nil, errors.New("the earlier instance is not in the kernel")
		}
		prints = earlier.inKernel.Prints
	}
	if err := earlier.canKeep(o.loaded.Maps); err != nil {
		return nil, err
	}
	loaded, err := kernel.Load(o.loaded, func(declared *object.Map) *kernel.Map {
		if m := earlier.kept(declared); m != nil {
			return m.inKernel
		}
		return nil
	}, prints)
	if err != nil {
		return nil, err
	}
	in := &Instance{inKernel: loaded}
	for _, declared := range o.loaded.Maps {
		if m := loaded.Maps[declared.Name]; m != nil {
			in.maps = append(in.maps, &Map{instance: in, spec: declared.MapSpec, frozen: declared.Frozen, inKernel: m})
		}
	}
	for _, p := range o.loaded.Programs {
		if !abi.ForGPU(p.Name, p.Section) {
			in.programs = append(in.programs, &Program{instance: in, name: p.Name, section: p.Section, refusal: errInKernel, inKernel: loaded.Programs[p.Name]})
		}
	}
	for _, m := range in.maps {
		if err := m.fillPrograms(); err != nil {
			in.Close()
			return nil, fmt.Errorf("the map %s: %w", m.spec.Name, err)
		}
	}
	return in, nil
}

// errInKernel is what the engine's own back ends say of such a program.
var errInKernel = errors.New("it is in the kernel")

func (in *Instance) canKeep(declared []*object.Map) error {
	for _, d := range declared {
		m := in.kept(d)
		if m == nil {
			continue
		}
		if m.closed.Load() {
			return os.ErrClosed
		}
		if change := object.LayoutChange(m.spec, d.MapSpec); change != "" {
			return fmt.Errorf("the map %s: %w: %s", d.Name, ErrLayoutChanged, change)
		}
	}
	return nil
}

// AttachBySection hooks a program of InKernel to the place that its section names: a kprobe, a tracepoint of any
// kind, fentry, fexit, or for perf_event each CPU's clock at 99 Hz. It sees every process on the machine.
func (p *Program) AttachBySection() (io.Closer, error) {
	if p.inKernel == nil {
		return nil, fmt.Errorf("the program %s is not in the kernel", p.name)
	}
	return p.inKernel.Attach()
}

// CheckLSM says why Enforce cannot work here. It loads no program.
func CheckLSM() error { return kernel.CheckLSM() }

// Enforce hooks an LSM program of InKernel to the security hook that its section names. It judges the threads in a
// directory of cgroup version 2 and in those below it, and no others, until the result is closed or this process ends.
// Enforcing it again moves it to another cgroup.
func (p *Program) Enforce(cgroup string) (io.Closer, error) {
	if p.inKernel == nil {
		return nil, fmt.Errorf("the program %s is not in the kernel", p.name)
	}
	return p.inKernel.Enforce(cgroup)
}

// entryError gives the kernel's errors about an entry the names that the engine has for them.
func entryError(err error) error {
	switch {
	case errors.Is(err, ebpf.ErrKeyNotExist):
		return ErrNoKey
	case errors.Is(err, syscall.E2BIG):
		return ErrFull
	}
	return err
}

func (m *Map) setKernelProgram(index int, p *Program) error {
	loaded, err := p.inKernel.Load()
	if err != nil {
		return fmt.Errorf("the program %s is refused: %w", p.name, err)
	}
	return m.inKernel.Put(uint32(index), loaded)
}

func (in *Instance) readKernelPrints(each func(Print)) {
	if prints := in.inKernel.Prints; prints != nil {
		prints.Read(func(record []byte) {
			var p Print
			p.PID, p.TID, p.Time, p.Text = kernel.ParsePrint(record)
			each(p)
		})
	}
}
