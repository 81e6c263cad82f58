package kernel

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"

	"xtop/internal/fault"
)

// CheckLSM says why LSM programs cannot be enforced here. It loads none.
func CheckLSM() error {
	// A program for a tracepoint needs the same rights.
	if err := tryProgram(ebpf.RawTracepoint); errors.Is(err, fs.ErrPermission) {
		return fault.New("Try the same command with sudo", "only root may load a policy into the kernel")
	} else if err != nil {
		return fmt.Errorf("this kernel takes no eBPF program: %w", err)
	}
	// A kernel that has the module but has not started it takes the programs, and never runs them.
	text, err := readKernelFile("securityfs", "/sys/kernel/security", "lsm", "lsm")
	if err != nil {
		return fault.New("Use --override", "the kernel does not tell which security modules it runs: %w", err)
	}
	if modules := strings.TrimSpace(string(text)); !slices.Contains(strings.Split(modules, ","), "bpf") {
		return fault.New("Boot a kernel that has CONFIG_BPF_LSM with lsm="+modules+",bpf", "bpf is not among the kernel's security modules")
	}
	// With no hook this is invalid and never loads. A kernel that forbids the type says that first.
	if errors.Is(tryProgram(ebpf.LSM), unix.EPERM) {
		return fault.New("Use --override", "this kernel forbids LSM programs, even to root")
	}
	return nil
}

// tryProgram returns the kernel's answer to an empty program.
func tryProgram(kind ebpf.ProgramType) error {
	trial, err := ebpf.NewProgram(&ebpf.ProgramSpec{Type: kind, Instructions: asm.Instructions{asm.Mov.Imm(asm.R0, 0), asm.Return()}})
	if err != nil {
		return err
	}
	return trial.Close()
}

// Enforce hooks an LSM program for the threads of a cgroup of version 2, and of those below it.
func (p *Program) Enforce(cgroup string) (io.Closer, error) {
	if err := CheckLSM(); err != nil {
		return nil, err
	}
	program, err := p.Load()
	if err != nil {
		return nil, err
	}
	if p.cgroup == nil {
		return nil, fmt.Errorf("%s is no section of an LSM program", p.spec.SectionName)
	}
	dir, err := os.Open(cgroup)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	if err := p.cgroup.Put(uint32(0), uint32(dir.Fd())); err != nil {
		return nil, fmt.Errorf("%s is not a cgroup of version 2: %w", cgroup, err)
	}
	attached, err := link.AttachLSM(link.LSMOptions{Program: program})
	if err != nil {
		return nil, fmt.Errorf("hook %s: %w", p.spec.SectionName, err)
	}
	return attached, nil
}
