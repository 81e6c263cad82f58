package object

import (
	"encoding/binary"
	"errors"

	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/btf"

	"xtop/engine/internal/abi"
)

// contextTypes have layouts that the kernel's ABI fixes, so the object's own are right on every machine.
var contextTypes = []string{
	"pt_regs", "user_pt_regs", "trace_event_raw_sys_enter", "trace_event_raw_sys_exit", "syscall_trace_enter", "syscall_trace_exit",
}

// relocationTarget returns the kernel's types, or without them the contexts as the object declares them.
func (l *linker) relocationTarget() (*btf.Spec, error) {
	if l.kernel.Types != nil {
		if types, err := l.kernel.Types(); err == nil {
			return types, nil
		}
	}
	var contexts btf.Builder
	for _, name := range contextTypes {
		var context *btf.Struct
		if l.spec.Types.TypeByName(name, &context) != nil {
			continue
		}
		if _, err := contexts.Add(context); err != nil {
			return nil, err
		}
	}
	return contexts.Spec()
}

// relocate applies the CO-RE relocations of code in place, and returns why some instructions, by index, have none.
func (l *linker) relocate(code asm.Instructions) map[int]error {
	var relocations []*btf.CORERelocation
	var indexes []int
	for i := range code {
		if r := btf.CORERelocationMetadata(&code[i]); r != nil {
			relocations, indexes = append(relocations, r), append(indexes, i)
		}
	}
	if len(relocations) == 0 {
		return nil
	}
	failed := map[int]error{}
	// Together they agree on one candidate for each type. But one bad relocation fails them all, so then go singly.
	together, _ := l.fixups(relocations)
	for n, i := range indexes {
		var err error
		fixups := together[min(n, len(together)):]
		if len(fixups) == 0 {
			fixups, err = l.fixups(relocations[n : n+1])
		}
		if err == nil {
			err = apply(fixups[0], &code[i])
		}
		if err != nil {
			failed[i] = abi.Lacks("its CO-RE relocation cannot be resolved: %w", err)
		}
	}
	return failed
}

func (l *linker) fixups(relocations []*btf.CORERelocation) ([]btf.COREFixup, error) {
	target, err := l.target()
	if err != nil {
		return nil, err
	}
	return btf.CORERelocate(relocations, []*btf.Spec{target}, binary.LittleEndian, l.spec.Types.TypeID)
}

func apply(fixup btf.COREFixup, ins *asm.Instruction) error {
	fixed := *ins
	if err := fixup.Apply(&fixed); err != nil {
		return err
	}
	if fixed.Constant == btf.COREBadRelocationSentinel {
		return errors.New("this machine's kernel describes no such type or field")
	}
	*ins = fixed
	return nil
}
