package abi

import (
	"runtime"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
)

// xtop's own helpers for the CPU, as engine/include/xtop.h declares them.
const (
	FnOutputSample asm.BuiltinFunc = 0x7801 + iota
	FnThreadPointer
	FnSleep
	FnCore
)

// Host returns a new copy of the profile for programs that run on the CPU, inside the target.
func Host() *Profile { return For(runtime.GOARCH) }

// For is Host on another processor, named as GOARCH names it.
func For(arch string) *Profile {
	registers := 21 * 8 // struct pt_regs
	if arch == "arm64" {
		registers = 35 * 8 // struct user_pt_regs, and orig_x0
	}
	const eventHeader = 16 // the common fields, and the system call's number
	return &Profile{
		Contexts: []Context{
			{"uprobe", registers}, {"uretprobe", registers}, {"uprobe.s", registers}, {"uretprobe.s", registers},
			{"usdt", registers},
			// Older tools call their uprobes kprobes, and name the site when they attach.
			{"kprobe", registers}, {"kretprobe", registers},
			{"tracepoint/syscalls", eventHeader + 6*8}, {"tp/syscalls", eventHeader + 6*8},
			{"tracepoint/raw_syscalls", eventHeader + 6*8}, {"tp/raw_syscalls", eventHeader + 6*8},
		},
		Maps: map[ebpf.MapType]MapUse{
			ebpf.Array: Entries | Changes, ebpf.PerCPUArray: Entries | Changes,
			ebpf.Hash: Entries | Changes, ebpf.PerCPUHash: Entries | Changes,
			ebpf.LRUHash: Entries | Changes, ebpf.LRUCPUHash: Entries | Changes,
			ebpf.RingBuf: Records, ebpf.PerfEventArray: Events, ebpf.ProgramArray: Programs, ebpf.StackTrace: Stacks,
			GPUHash: Entries | Changes, GPUArray: Entries | Changes, GPUSharedArray: Entries | Changes, GPUHostArray: Entries | Changes,
		},
		Helpers: hostHelpers(),
		Pads:    true,
	}
}

func hostHelpers() map[asm.BuiltinFunc]Helper {
	read := []Arg{Output, Size, Number}
	return map[asm.BuiltinFunc]Helper{
		asm.FnMapLookupElem: {"map_lookup_elem", []Arg{Map, Key}, ValueOrNull, Entries},
		asm.FnMapUpdateElem: {"map_update_elem", []Arg{Map, Key, Value, Number}, AnyNumber, Changes},
		asm.FnMapDeleteElem: {"map_delete_elem", []Arg{Map, Key}, AnyNumber, Changes},

		asm.FnRingbufOutput:   {"ringbuf_output", []Arg{Map, Input, Size, Number}, AnyNumber, Records},
		asm.FnRingbufReserve:  {"ringbuf_reserve", []Arg{Map, ConstantSize, Number}, RecordOrNull, Records},
		asm.FnRingbufSubmit:   {"ringbuf_submit", []Arg{Record, Number}, Nothing, 0},
		asm.FnRingbufDiscard:  {"ringbuf_discard", []Arg{Record, Number}, Nothing, 0},
		asm.FnRingbufQuery:    {"ringbuf_query", []Arg{Map, Number}, AnyNumber, Records},
		asm.FnPerfEventOutput: {"perf_event_output", []Arg{Ctx, Map, Number, Input, Size}, AnyNumber, Events},

		asm.FnProbeRead:          {"probe_read", read, AnyNumber, 0},
		asm.FnProbeReadUser:      {"probe_read_user", read, AnyNumber, 0},
		asm.FnProbeReadKernel:    {"probe_read_kernel", read, AnyNumber, 0},
		asm.FnCopyFromUser:       {"copy_from_user", read, AnyNumber, 0},
		asm.FnProbeReadStr:       {"probe_read_str", read, Length, 0},
		asm.FnProbeReadUserStr:   {"probe_read_user_str", read, Length, 0},
		asm.FnProbeReadKernelStr: {"probe_read_kernel_str", read, Length, 0},

		asm.FnGetStackid:     {"get_stackid", []Arg{Ctx, Map, Number}, AnyNumber, Stacks},
		asm.FnGetStack:       {"get_stack", []Arg{Ctx, Output, Size, Number}, Length, 0},
		FnOutputSample:       {"output_sample", []Arg{Ctx, Map, Input, Size, Number}, AnyNumber, Records},
		asm.FnGetCurrentComm: {"get_current_comm", []Arg{Output, Size}, AnyNumber, 0},

		asm.FnGetAttachCookie:   {Name: "get_attach_cookie", Args: []Arg{Ctx}},
		FnThreadPointer:         {Name: "thread_pointer"},
		FnSleep:                 {Name: "sleep", Args: []Arg{Number}},
		FnCore:                  {Name: "core"},
		asm.FnGetFuncIp:         {Name: "get_func_ip", Args: []Arg{Ctx}},
		asm.FnGetCurrentPidTgid: {Name: "get_current_pid_tgid"},
		asm.FnGetCurrentUidGid:  {Name: "get_current_uid_gid"},
		asm.FnGetSmpProcessorId: {Name: "get_smp_processor_id"},
		asm.FnGetPrandomU32:     {Name: "get_prandom_u32"},
		asm.FnKtimeGetNs:        {Name: "ktime_get_ns"},
		asm.FnKtimeGetBootNs:    {Name: "ktime_get_boot_ns"},
		asm.FnKtimeGetCoarseNs:  {Name: "ktime_get_coarse_ns"},

		asm.FnOverrideReturn: {Name: "override_return", Args: []Arg{Ctx, Number}},
		asm.FnSetRetval:      {Name: "set_retval", Args: []Arg{Number}},
		asm.FnGetRetval:      {Name: "get_retval"},
		asm.FnGetFuncArg:     {Name: "get_func_arg", Args: []Arg{Ctx, Number, Word}},
		asm.FnGetFuncRet:     {Name: "get_func_ret", Args: []Arg{Ctx, Word}},

		// The values to print are not checked, so they must be read as untrusted addresses.
		asm.FnTracePrintk:  {Name: "trace_printk", Args: []Arg{Input, Size}},
		asm.FnTraceVprintk: {Name: "trace_vprintk", Args: []Arg{Input, Size, InputOrNull, Size}},

		asm.FnLoop:     {"loop", []Arg{Number, Callback, Number, Number}, AnyNumber, 0},
		asm.FnTailCall: {"tail_call", []Arg{Ctx, Map, Number}, NoReturn, Programs},
	}
}
