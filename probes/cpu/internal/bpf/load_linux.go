package bpf

import (
	"bytes"
	_ "embed" // for the program
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"slices"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"

	"xtop/internal/fault"
	"xtop/internal/target"
	"xtop/probes/cpu/internal/collect"
	"xtop/probes/cpu/internal/kernelbtf"
	"xtop/probes/cpu/internal/perfevent"
)

//go:embed sampler.bpf.o
var object []byte

// kernelFields are in the order of offsets in task.h.
var kernelFields = [...]string{
	"task_struct.group_leader", "task_struct.thread_pid", "task_struct.mm", "task_struct.self_exec_id",
	"task_struct.sas_ss_sp", "task_struct.sas_ss_size", "task_struct.thread.fsbase", "mm_struct.start_stack",
	"pid.level", "pid.numbers", "pid_namespace.ns.inum",
}

// A program is the sampler, loaded and attached.
type program struct {
	*ebpf.Collection
	attachments []io.Closer
}

// load attaches a sampler whose job is empty. p, which may be nil, is for the wording of errors.
func load(period time.Duration, p *target.Process) (*program, error) {
	cpus, err := perfevent.OnlineCPUs()
	if err != nil {
		return nil, err
	}
	// This is the quickest way to learn that we lack the rights.
	probe, err := ebpf.NewMap(&ebpf.MapSpec{Type: ebpf.Hash, KeySize: 4, ValueSize: 4, MaxEntries: 1})
	if err != nil {
		return nil, explain(err, p)
	}
	_ = probe.Close()

	spec, err := configuredSpec(len(cpus))
	if err != nil {
		return nil, err
	}
	collection, err := ebpf.NewCollection(spec)
	if err != nil {
		return nil, explain(err, p)
	}
	loaded := &program{Collection: collection}
	if err := loaded.attach(cpus, period, p); err != nil {
		loaded.close()
		return nil, err
	}
	return loaded, nil
}

func configuredSpec(cpus int) (*ebpf.CollectionSpec, error) {
	offsets, err := kernelOffsets()
	if err != nil {
		return nil, fault.New("Use a kernel built with CONFIG_DEBUG_INFO_BTF", "read the kernel's types: %w", err)
	}
	var namespace unix.Stat_t
	if err := unix.Stat("/proc/self/ns/pid", &namespace); err != nil {
		return nil, fault.New("Mount /proc", "find xtop's pid namespace: %w", err)
	}
	spec, err := ebpf.LoadCollectionSpecFromReader(bytes.NewReader(object))
	if err != nil {
		return nil, fmt.Errorf("read the eBPF sampler: %w", err)
	}
	spec.Maps["ring"].MaxEntries = ringSize(cpus)
	return spec, errors.Join(spec.Variables["offsets"].Set(offsets), spec.Variables["own_namespace"].Set(uint32(namespace.Ino)))
}

func kernelOffsets() (offsets [len(kernelFields)]uint32, err error) {
	file, err := os.Open("/sys/kernel/btf/vmlinux")
	if err != nil {
		return offsets, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return offsets, err
	}
	// Kernels before 6.16 cannot map the file. A copy outside Go's heap is gone at once too.
	data, err := unix.Mmap(int(file.Fd()), 0, int(info.Size()), unix.PROT_READ, unix.MAP_PRIVATE)
	if err != nil {
		if data, err = unix.Mmap(-1, 0, int(info.Size()), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON); err != nil {
			return offsets, err
		}
		_, err = io.ReadFull(file, data)
	}
	defer func() { _ = unix.Munmap(data) }()
	if err != nil {
		return offsets, err
	}
	types, err := kernelbtf.Parse(data)
	for i := 0; i < len(offsets) && err == nil; i++ {
		offsets[i], err = types.Offset(kernelFields[i])
	}
	return offsets, err
}

func (p *program) attach(cpus []int, period time.Duration, root *target.Process) error {
	fork, err := link.AttachRawTracepoint(link.RawTracepointOptions{Name: "sched_process_fork", Program: p.Programs["on_fork"]})
	if err != nil {
		return explain(err, root)
	}
	p.attachments = append(p.attachments, fork)
	for _, cpu := range cpus {
		attr := perfevent.Timer(detuned(period, cpu))
		fd, err := perfevent.Open(attr, -1, cpu)
		if err != nil {
			return perfevent.Explain(err, root)
		}
		p.attachments = append(p.attachments, descriptor(fd))
		if err := unix.IoctlSetInt(fd, unix.PERF_EVENT_IOC_SET_BPF, p.Programs["on_timer"].FD()); err != nil {
			return explain(err, root)
		}
	}
	return nil
}

// detuned gives each CPU a period of its own, within 0.25% of the one asked for. With equal periods, one CPU's
// interrupt comes just before another's for the whole session, and a server and its client that wake each other
// are then sampled as much as half too seldom.
func detuned(period time.Duration, cpu int) time.Duration {
	_, spread := math.Modf(float64(cpu) * math.Phi) // far apart for any number of CPUs
	return period + time.Duration((spread-0.5)*float64(period)/200)
}

type descriptor int

func (d descriptor) Close() error { return unix.Close(int(d)) }

// detach ends sampling; the maps can still be read.
func (p *program) detach() {
	for _, attachment := range slices.Backward(p.attachments) {
		attachment.Close()
	}
	p.attachments = nil
}

func (p *program) close() {
	p.detach()
	p.Close()
}

func explain(err error, p *target.Process) error {
	_, rejected := errors.AsType[*ebpf.VerifierError](err)
	switch {
	case errors.Is(err, unix.EPERM), errors.Is(err, unix.EACCES) && !rejected:
		return fault.New(collect.TrySudo(p), "eBPF needs root, or CAP_BPF and CAP_PERFMON: %w", unix.EPERM)
	case errors.Is(err, unix.ENOSYS):
		return fault.New("Run the target outside its sandbox", "this kernel has no eBPF: %w", unix.ENOSYS)
	}
	return fault.New("Use Linux 5.15 or later", "load the eBPF sampler: %w", err)
}

// Check reports whether the sampler loads and attaches. p may be nil.
func Check(p *target.Process) error {
	loaded, err := load(time.Second, p)
	if err == nil {
		loaded.close()
	}
	return err
}
