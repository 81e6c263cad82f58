package kernel

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"strconv"
	"strings"
	"unsafe"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"
)

// sampleRate is how often a perf_event program runs on each CPU, in Hz.
const sampleRate = 99

// Attach hooks the program to the place in the kernel that its section names. It sees the whole machine.
func (p *Program) Attach() (io.Closer, error) {
	program, err := p.Load()
	if err != nil {
		return nil, err
	}
	attached, err := attach(program, p.spec.SectionName)
	if err != nil {
		return nil, fmt.Errorf("hook %s: %w", p.spec.SectionName, err)
	}
	return attached, nil
}

func attach(program *ebpf.Program, section string) (io.Closer, error) {
	kind, name, _ := strings.Cut(section, "/")
	switch strings.TrimSuffix(strings.TrimPrefix(kind, "?"), ".s") {
	case "kprobe", "ksyscall": // the library adds a system call's prefix
		name, offsetText, hasOffset := strings.Cut(name, "+")
		offset, err := strconv.ParseUint(offsetText, 0, 64)
		if hasOffset && err != nil {
			return nil, err
		}
		return link.Kprobe(kernelFunction(kind, name), program, &link.KprobeOptions{Offset: offset})
	case "kretprobe", "kretsyscall":
		return link.Kretprobe(kernelFunction(kind, name), program, nil)
	case "tracepoint", "tp":
		id, err := tracepointID(name)
		if err != nil {
			return nil, err
		}
		// The program runs on every CPU, whichever the event is for.
		return onEvent(program, unix.PerfEventAttr{Type: unix.PERF_TYPE_TRACEPOINT, Config: id, Sample: 1}, 0)
	case "raw_tracepoint", "raw_tp":
		return link.AttachRawTracepoint(link.RawTracepointOptions{Name: name, Program: program})
	case "tp_btf", "fentry", "fexit":
		return link.AttachTracing(link.TracingOptions{Program: program})
	case "perf_event":
		return onEachCPU(program)
	}
	return nil, fmt.Errorf("the section names no place in the kernel: %w", errors.ErrUnsupported)
}

func kernelFunction(kind, name string) string {
	if strings.HasSuffix(kind, "syscall") {
		return "sys_" + name
	}
	return name
}

func tracepointID(name string) (uint64, error) {
	text, err := readKernelFile("tracefs", "/sys/kernel/tracing", "events", path.Join("events", path.Clean("/"+name), "id"))
	if errors.Is(err, fs.ErrNotExist) {
		return 0, errors.New("this kernel has no such tracepoint")
	} else if err != nil {
		return 0, err
	}
	return strconv.ParseUint(strings.TrimSpace(string(text)), 10, 64)
}

// readKernelFile reads a file of one of the kernel's own file systems, which is mounted at root if sign is there.
func readKernelFile(system, root, sign, file string) ([]byte, error) {
	if _, err := os.Stat(path.Join(root, sign)); err != nil {
		// A mount that is attached nowhere changes nothing for anybody else.
		mount, err := mountDetached(system)
		if err != nil {
			return nil, fmt.Errorf("%s is not mounted at %s, and cannot be: %w", system, root, err)
		}
		defer func() { _ = unix.Close(mount) }()
		root = "/proc/self/fd/" + strconv.Itoa(mount)
	}
	return os.ReadFile(path.Join(root, file))
}

func mountDetached(system string) (int, error) {
	config, err := unix.Fsopen(system, unix.FSOPEN_CLOEXEC)
	if err != nil {
		return 0, err
	}
	defer func() { _ = unix.Close(config) }()
	if err := unix.FsconfigCreate(config); err != nil {
		return 0, err
	}
	return unix.Fsmount(config, unix.FSMOUNT_CLOEXEC, unix.MOUNT_ATTR_RDONLY)
}

func onEvent(program *ebpf.Program, attr unix.PerfEventAttr, cpu int) (io.Closer, error) {
	attr.Size = uint32(unsafe.Sizeof(attr))
	fd, err := unix.PerfEventOpen(&attr, -1, cpu, -1, unix.PERF_FLAG_FD_CLOEXEC)
	if err != nil {
		return nil, err
	}
	if err := unix.IoctlSetInt(fd, unix.PERF_EVENT_IOC_SET_BPF, program.FD()); err != nil {
		_ = unix.Close(fd)
		return nil, err
	}
	return os.NewFile(uintptr(fd), "perf event"), nil
}

func onEachCPU(program *ebpf.Program) (io.Closer, error) {
	var events closers
	clock := unix.PerfEventAttr{Type: unix.PERF_TYPE_SOFTWARE, Config: unix.PERF_COUNT_SW_CPU_CLOCK, Sample: sampleRate, Bits: unix.PerfBitFreq}
	for cpu := range ebpf.MustPossibleCPU() {
		switch event, err := onEvent(program, clock, cpu); {
		case err == nil:
			events = append(events, event)
		case !errors.Is(err, unix.ENODEV): // it is offline
			return nil, errors.Join(err, events.Close())
		}
	}
	return events, nil
}
