package link

import (
	"cmp"
	"runtime"
	"slices"
	"strings"

	"github.com/cilium/ebpf/asm"

	"xtop/engine/internal/helpers"
	"xtop/engine/internal/insn"
	"xtop/engine/internal/maps"
)

// A copyOf names one copy of a template. What it calls is copied for the same map and callback.
type copyOf struct {
	name     string
	m        *Map
	callback int
}

// aliases are the helpers whose template has another's name. All addresses are the process's own.
var aliases = map[asm.BuiltinFunc]string{
	asm.FnProbeRead: "probe_read_kernel", asm.FnCopyFromUser: "probe_read_user",
	asm.FnProbeReadStr: "probe_read_user_str", asm.FnProbeReadKernelStr: "probe_read_user_str",
}

var (
	entryHelpers = map[asm.BuiltinFunc]string{asm.FnMapLookupElem: "lookup", asm.FnMapUpdateElem: "update", asm.FnMapDeleteElem: "delete"}
	prefixes     = map[maps.Kind]string{maps.Array: "array_", maps.Hash: "hash_"}

	needs = map[string]Needs{
		"get_attach_cookie": NeedsCookie, "get_func_ip": NeedsFuncIP, "walk": NeedsStack, "output_sample": NeedsStack,
		"ask_pid_tgid": NeedsPidTgid, "override_return": NeedsResult, "set_retval": NeedsResult,
	}
)

// Each processor's numbers of system calls, and indexes of registers in a context.
var (
	amd64Machine = map[string]int64{
		"sys_sched_yield": 24, "sys_getpid": 39, "sys_getuid": 102, "sys_getgid": 104, "sys_prctl": 157, "sys_gettid": 186,
		"sys_clock_gettime": 228, "sys_process_vm_readv": 310, "sys_arch_prctl": 158, "has_segments": 1,
		"sys_clock_nanosleep": 230, "sys_getcpu": 309,
		"register_count": 21, "fp_index": 4, "ip_index": 16, "sp_index": 19, "link_index": 0, "address_mask": -1,
		"argument_indexes": 0x08_09_0b_0c_0d_0e, "result_index": 10, // a byte each, the first lowest
	}
	arm64Machine = map[string]int64{
		"sys_sched_yield": 124, "sys_getpid": 172, "sys_getuid": 174, "sys_getgid": 176, "sys_prctl": 167, "sys_gettid": 178,
		"sys_clock_gettime": 113, "sys_process_vm_readv": 270, "sys_arch_prctl": -1, "has_segments": 0,
		"sys_clock_nanosleep": 115, "sys_getcpu": 168,
		"register_count": 35, "fp_index": 29, "ip_index": 32, "sp_index": 31, "link_index": 30,
		"argument_indexes": 0x05_04_03_02_01_00, "result_index": 0,
		"address_mask": 1<<48 - 1, // without a return address's signature
	}
)

func (u *Unit) arch() string { return cmp.Or(u.Standalone, runtime.GOARCH) }

func (u *Unit) machine() map[string]int64 {
	if u.arch() == "arm64" {
		return arm64Machine
	}
	return amd64Machine
}

// instantiate returns the number of a copy of a template.
func (l *linker) instantiate(c copyOf) int {
	return l.function(c, func() body {
		t := helpers.Get(c.name)
		var callees []string
		b := body(t.Code).rewrite(func(at int, in insn.Instruction) body {
			switch name := t.Names[at]; {
			case in.Op == insn.Filler:
				return nil
			case in.Op == insn.Goto && in.Off == 0:
				return body{{Op: insn.Fence}}
			case in.Op == insn.CallHelper:
				in.Imm, callees = int64(len(callees)), append(callees, name)
			case name != "":
				return body{l.parameter(in.Dst, name, c.m)}
			}
			return body{in}
		})
		l.Needs |= needs[c.name]
		// Only what can still be reached is copied in turn.
		return l.simplified(c, b).rewrite(func(_ int, in insn.Instruction) body {
			if in.Op != insn.CallHelper {
				return body{in}
			}
			switch name := callees[in.Imm]; name {
			case "raw_syscall":
				return body{{Op: insn.Syscall}}
			case "call_native":
				return body{{Op: insn.CallNative}}
			case "callback":
				return l.invoke(c.callback)
			default:
				return l.invoke(l.instantiate(copyOf{name, c.m, c.callback}))
			}
		})
	})
}

// simplified remembers what it has done, because an object's programs mostly need the same copies.
func (u *Unit) simplified(c copyOf, b body) body {
	c.callback = 0
	if known := u.copies[c]; slices.Equal(known[0], b) {
		return known[1]
	}
	if u.copies == nil {
		u.copies = map[copyOf][2]body{}
	}
	u.copies[c] = [2]body{b, b.simplify()}
	return u.copies[c][1]
}

func arenaAddress(dst insn.Reg, offset int) insn.Instruction {
	return insn.Instruction{Op: insn.Const, Dst: dst, Size: 8, Ref: insn.RefMapValue, Imm: int64(offset)}
}

func flag(on bool) int {
	if on {
		return 1
	}
	return 0
}

// parameter returns the instruction that loads one of those in the helpers' source.
func (l *linker) parameter(dst insn.Reg, name string, m *Map) insn.Instruction {
	if value, ok := l.machine()[name]; ok {
		if strings.HasPrefix(name, "sys_") && value >= 0 && !slices.Contains(l.Syscalls, int(value)) {
			l.Syscalls = append(l.Syscalls, int(value))
		}
		return move(dst, value)
	}
	switch name {
	case "thread":
		return insn.Instruction{Op: insn.Thread, Dst: dst, Size: 8}
	case "clock_lead":
		if l.Standalone != "" {
			return move(dst, 0)
		}
		return insn.Instruction{Op: clockLead.Op, Dst: dst, Size: 8, Ref: clockLead.Ref, Imm: clockLead.Imm}
	case "clock":
		return insn.Instruction{Op: clock.Op, Dst: dst, Size: 8, Ref: clock.Ref}
	case "slots":
		return arenaAddress(dst, 0)
	case "map":
		return l.address(dst, m, 0)
	case "buckets":
		return l.address(dst, m, m.Buckets)
	case "nodes":
		return l.address(dst, m, m.Nodes)
	case "slot_values":
		return l.address(dst, m, m.SlotValues)
	}
	return move(dst, int64(l.number(name, m)))
}

func (l *linker) number(name string, m *Map) int {
	switch name {
	case "slot_count":
		return l.Arena.Slots
	case "slot_spread":
		return l.Arena.Spread
	case "context_size":
		return l.contextSize
	case "standalone":
		return flag(l.Standalone != "")
	case "leases":
		return flag(l.leases)
	case "keeps_context":
		return flag(l.keepsContext)
	case "key_size":
		return m.KeySize
	case "value_size":
		return m.ValueSize
	case "max_entries":
		return m.MaxEntries
	case "stride":
		return m.Stride
	case "mask":
		return m.Mask
	case "slot_stride":
		return m.SlotStride
	case "is_lru":
		return flag(m.LRU)
	case "node_count":
		return m.NodeCount
	case "stripe_mask":
		return m.StripeMask
	case "key_at":
		return m.KeyAt
	case "value_at":
		return m.ValueAt
	}
	panic("BUG: the helpers have no parameter called " + name)
}
