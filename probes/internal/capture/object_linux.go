package capture

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"slices"
	"strings"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"

	"xtop/internal/fault"
	"xtop/internal/target"
	"xtop/probes/internal/collect"
	"xtop/probes/internal/kernelbtf"
)

// kernelFields are in the order of offsets in task.h.
var kernelFields = [...]string{
	"task_struct.group_leader", "task_struct.thread_pid", "task_struct.mm", "task_struct.self_exec_id",
	"task_struct.sas_ss_sp", "task_struct.sas_ss_size", "task_struct.thread.fsbase|task_struct.thread.uw.tp_value",
	"task_struct.clear_child_tid", "mm_struct.start_stack", "pid.level", "pid.numbers", "pid_namespace.ns.inum",
}

// Missing is the offset of an optional field that this kernel lacks.
const Missing = ^uint32(0)

// Options describe an object that includes job.h or capture.h.
type Options struct {
	Object []byte
	// RingSize is in bytes, a power of two. An object without a ring needs none.
	RingSize uint32
	// Fields are kernel fields such as "task_struct.se.nr_migrations", whose offsets fill the object's variable
	// "fields", a __u32 each. Alternatives are separated by "|", and a name that ends in "?" may be Missing.
	Fields []string
	// Configure, if set, may change the object before it is loaded.
	Configure func(*ebpf.CollectionSpec) error
	// Root, which may be nil, is for the wording of errors.
	Root *target.Process
}

// An Object is loaded in the kernel. It follows the forks of its job, which is empty at first.
type Object struct {
	*ebpf.Collection
	root        *target.Process
	attachments []io.Closer
	admitted    map[*target.Process]bool
	forks       uint64 // at the last sweep
	settled     bool   // which found the table and the job alike
}

// Load returns an error with a remedy if the kernel refuses.
func Load(options Options) (*Object, error) {
	o := &Object{root: options.Root}
	// This is the quickest way to learn that we lack the rights.
	probe, err := ebpf.NewMap(&ebpf.MapSpec{Type: ebpf.Hash, KeySize: 4, ValueSize: 4, MaxEntries: 1})
	if err != nil {
		return nil, o.Explain(err)
	}
	_ = probe.Close()

	spec, err := configuredSpec(options)
	if err != nil {
		return nil, err
	}
	if o.Collection, err = ebpf.NewCollection(spec); err != nil {
		return nil, o.Explain(err)
	}
	if err := o.Trace("sched_process_fork", "on_fork"); err != nil {
		o.Close()
		return nil, err
	}
	return o, nil
}

func configuredSpec(options Options) (*ebpf.CollectionSpec, error) {
	offsets, err := kernelOffsets(append(kernelFields[:], options.Fields...))
	if err != nil {
		return nil, fault.New("Use a kernel built with CONFIG_DEBUG_INFO_BTF", "read the kernel's types: %w", err)
	}
	var namespace unix.Stat_t
	if err := unix.Stat("/proc/self/ns/pid", &namespace); err != nil {
		return nil, fault.New("Mount /proc", "find xtop's pid namespace: %w", err)
	}
	spec, err := ebpf.LoadCollectionSpecFromReader(bytes.NewReader(options.Object))
	if err != nil {
		return nil, fmt.Errorf("read the eBPF object: %w", err)
	}
	if options.RingSize != 0 {
		spec.Maps["ring"].MaxEntries = options.RingSize
	}
	err = errors.Join(spec.Variables["offsets"].Set(offsets[:len(kernelFields)]), spec.Variables["own_namespace"].Set(uint32(namespace.Ino)))
	if err == nil && runtime.GOARCH == "arm64" {
		err = spec.Variables["xtop_arm64"].Set(uint32(1))
	}
	if err == nil && len(options.Fields) > 0 {
		err = spec.Variables["fields"].Set(offsets[len(kernelFields):])
	}
	if err == nil && options.Configure != nil {
		err = options.Configure(spec)
	}
	return spec, err
}

func kernelOffsets(fields []string) ([]uint32, error) {
	file, err := os.Open("/sys/kernel/btf/vmlinux")
	if err != nil {
		return nil, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	// Kernels before 6.16 cannot map the file. A copy outside Go's heap is gone at once too.
	data, err := unix.Mmap(int(file.Fd()), 0, int(info.Size()), unix.PROT_READ, unix.MAP_PRIVATE)
	if err != nil {
		if data, err = unix.Mmap(-1, 0, int(info.Size()), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON); err != nil {
			return nil, err
		}
		_, err = io.ReadFull(file, data)
	}
	defer func() { _ = unix.Munmap(data) }()
	if err != nil {
		return nil, err
	}
	types, err := kernelbtf.Parse(data)
	offsets := make([]uint32, len(fields))
	for i := 0; i < len(offsets) && err == nil; i++ {
		offsets[i], err = fieldOffset(types, fields[i])
	}
	return offsets, err
}

func fieldOffset(types *kernelbtf.Types, field string) (offset uint32, err error) {
	names, optional := strings.CutSuffix(field, "?")
	for name := range strings.SplitSeq(names, "|") {
		if offset, err = types.Offset(name); err == nil {
			return offset, nil
		}
	}
	if optional {
		return Missing, nil
	}
	return 0, err
}

// Trace attaches a program to a raw tracepoint until Detach.
func (o *Object) Trace(tracepoint, program string) error {
	attached, err := o.Link(tracepoint, program)
	if err == nil {
		o.Keep(attached)
	}
	return err
}

// Link attaches a program to a raw tracepoint until the result is closed.
func (o *Object) Link(tracepoint, program string) (io.Closer, error) {
	attached, err := link.AttachRawTracepoint(link.RawTracepointOptions{Name: tracepoint, Program: o.Programs[program]})
	if err != nil {
		return nil, o.Explain(fmt.Errorf("tracepoint %s: %w", tracepoint, err))
	}
	return attached, nil
}

// Keep has Detach close an attachment.
func (o *Object) Keep(attachment io.Closer) { o.attachments = append(o.attachments, attachment) }

// Detach stops the programs; the maps can still be read.
func (o *Object) Detach() {
	for _, attachment := range slices.Backward(o.attachments) {
		attachment.Close()
	}
	o.attachments = nil
}

// Close detaches and unloads the object.
func (o *Object) Close() {
	o.Detach()
	o.Collection.Close()
}

// Explain gives a refusal by the kernel its remedy.
func (o *Object) Explain(err error) error {
	_, rejected := errors.AsType[*ebpf.VerifierError](err)
	switch {
	case errors.Is(err, unix.EPERM), errors.Is(err, unix.EACCES) && !rejected:
		return fault.New(collect.TrySudo(o.root), "eBPF needs root, or CAP_BPF and CAP_PERFMON: %w", unix.EPERM)
	case errors.Is(err, unix.ENOSYS):
		return fault.New("Run the target outside its sandbox", "this kernel has no eBPF: %w", unix.ENOSYS)
	}
	return fault.New("Use Linux 5.15 or later", "load the eBPF program: %w", err)
}
