package kernel

import (
	"fmt"
	"slices"
	"strings"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/btf"
)

// An LSM program would judge every process on the machine. So none is loaded without a guard in front, which allows
// whatever a thread outside one cgroup does. That is sound only at hooks that run on behalf of the current thread.
var (
	hookFamilies   = []string{"bprm", "file", "inode", "mmap", "path", "ptrace", "sb", "socket", "task", "unix"}
	interruptHooks = []string{"file_send_sigiotask", "socket_sock_rcv_skb", "task_kill"}
)

// IsLSM reports whether a section is that of a program for one of the kernel's security hooks.
func IsLSM(section string) bool {
	return strings.HasPrefix(section, "lsm/") || strings.HasPrefix(section, "lsm.s/")
}

// guard confines a program to the cgroup that will be put in p.cgroup. Until then it judges nobody.
func (p *Program) guard(spec *ebpf.ProgramSpec) (err error) {
	family, _, _ := strings.Cut(spec.AttachTo, "_")
	if !IsLSM(spec.SectionName) || !slices.Contains(hookFamilies, family) || slices.Contains(interruptHooks, spec.AttachTo) {
		return fmt.Errorf("%s is not known to run only on behalf of the current thread, so it could judge other processes", spec.SectionName)
	}
	p.cgroup, err = ebpf.NewMap(&ebpf.MapSpec{Name: "xtop_cgroup", Type: ebpf.CGroupArray, KeySize: 4, ValueSize: 4, MaxEntries: 1})
	if err != nil {
		return err
	}
	const body = "xtop.guarded"
	first := spec.Instructions[0]
	spec.Instructions[0] = btf.WithFuncMetadata(first.WithSymbol(""), nil)
	spec.Instructions = append(asm.Instructions{
		btf.WithFuncMetadata(asm.Mov.Reg(asm.R6, asm.R1).WithSymbol(first.Symbol()).WithSource(first.Source()), btf.FuncMetadata(&first)),
		asm.LoadMapPtr(asm.R1, p.cgroup.FD()),
		asm.Mov.Imm(asm.R2, 0),
		asm.FnCurrentTaskUnderCgroup.Call(),
		asm.JEq.Imm(asm.R0, 1, body),
		asm.Mov.Imm(asm.R0, 0),
		asm.Return(),
		asm.Mov.Reg(asm.R1, asm.R6).WithSymbol(body),
	}, spec.Instructions...)
	return nil
}
