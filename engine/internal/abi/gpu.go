package abi

import (
	"strings"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
)

// The map types for the GPU. Those below 1600 are bpftime's.
const (
	GPUHash            ebpf.MapType = 1501
	GPUThreadArray     ebpf.MapType = 1502
	GPUArray           ebpf.MapType = 1503
	GPUSharedArray     ebpf.MapType = 1504
	GPUHostThreadArray ebpf.MapType = 1512
	GPUHostArray       ebpf.MapType = 1513
	GPURing            ebpf.MapType = 1527
	GPUWarpArray       ebpf.MapType = 1600
)

// The helpers for the GPU, as engine/include/xtop_gpu.h declares them. Those below 600 are bpftime's.
const (
	FnPuts asm.BuiltinFunc = 501 + iota
	FnGlobalTimer
	FnBlockIdx
	FnBlockDim
	FnThreadIdx
	FnMembar
	FnCUDAExit
	FnGridDim
	FnSMID
	FnWarpID
	FnLaneID
)

// xtop's own helpers for the GPU.
const (
	FnBlockIndex asm.BuiltinFunc = 600 + iota
	FnWarpIndex
	FnThreadIndex
	FnActiveLanes
	FnIsFirstLane
	FnLanesWith
	FnGridID
	FnDelay
	FnFromLane
	FnKernelID
)

// The sections of GPU programs that name no kernel.
const (
	SectionMemcapture = "kprobe/__memcapture"
	SectionDirect     = "kprobe/__directly_run"
)

// The sizes in bytes of the contexts of GPU programs.
const (
	GPUSiteSize = 5 * 8 // struct xtop_site
	GPULineSize = 128   // a line of PTX, as a C string
)

// Limits of one run on the GPU.
const (
	GPUMaxWork  = 1 << 20 // instructions
	GPUMaxDelay = 50_000  // nanoseconds in one call of FnDelay
)

// ForGPU reports whether a program with this name and section is meant for the GPU.
func ForGPU(name, section string) bool {
	return strings.HasPrefix(name, "cuda__") || strings.HasPrefix(section, "gpu/")
}

// GPU returns a new copy of the profile for programs that run inside GPU kernels. Nothing in it waits for another
// thread, which may be a lane of the same warp, or belong to a block that starts only when this one ends.
func GPU() *Profile {
	const table = Entries | Changes
	return &Profile{
		Contexts: []Context{
			{"kprobe", 0}, {"kretprobe", 0}, {SectionMemcapture, GPULineSize},
			{"gpu/load", GPUSiteSize}, {"gpu/store", GPUSiteSize}, {"gpu/atomic", GPUSiteSize},
			{"gpu/memory", GPUSiteSize}, {"gpu/barrier", GPUSiteSize},
		},
		Maps: map[ebpf.MapType]MapUse{
			ebpf.Array: table, GPUArray: table, GPUSharedArray: table, GPUHostArray: table,
			GPUThreadArray: table, GPUHostThreadArray: table, GPUWarpArray: table,
			ebpf.Hash: table, GPUHash: table,
			ebpf.RingBuf: Records, ebpf.PerfEventArray: Events, GPURing: Events,
		},
		Helpers: gpuHelpers(),
		Aligned: true,
		Pads:    true,
		MaxWork: GPUMaxWork,
		Costs: map[asm.BuiltinFunc]int{
			FnDelay: GPUMaxDelay, FnMembar: 1000, FnPuts: 100, asm.FnTracePrintk: 100,
			asm.FnMapLookupElem: 10, asm.FnMapUpdateElem: 20, asm.FnMapDeleteElem: 20,
		},
		Refused: map[asm.BuiltinFunc]string{
			FnCUDAExit:     "bpf_cuda_exit ends a thread of the kernel, which would change the application's results",
			asm.FnSpinLock: "bpf_spin_lock waits for other lanes, which can hang a GPU: use atomic instructions",
		},
	}
}

func gpuHelpers() map[asm.BuiltinFunc]Helper {
	host, xyz := hostHelpers(), []Arg{Word, Word, Word}
	helpers := map[asm.BuiltinFunc]Helper{
		asm.FnPerfEventOutput: {Name: "perf_event_output", Args: []Arg{Number, Map, Number, Input, Size}, MapUse: Events},

		// The back end takes only text whose place it knows.
		FnPuts:        {Name: "puts", Args: []Arg{Number}},
		FnGlobalTimer: {Name: "get_globaltimer"},
		FnBlockIdx:    {Name: "get_block_idx", Args: xyz},
		FnBlockDim:    {Name: "get_block_dim", Args: xyz},
		FnThreadIdx:   {Name: "get_thread_idx", Args: xyz},
		FnGridDim:     {Name: "get_grid_dim", Args: xyz},
		FnMembar:      {Name: "gpu_membar"},
		FnSMID:        {Name: "get_sm_id"},
		FnWarpID:      {Name: "get_warp_id"},
		FnLaneID:      {Name: "get_lane_id"},

		FnBlockIndex:  {Name: "block_index"},
		FnWarpIndex:   {Name: "warp_index"},
		FnThreadIndex: {Name: "thread_index"},
		FnActiveLanes: {Name: "active_lanes"},
		FnIsFirstLane: {Name: "is_first_lane"},
		FnLanesWith:   {Name: "lanes_with", Args: []Arg{Number}},
		FnFromLane:    {Name: "from_lane", Args: []Arg{Number, Number}},
		FnKernelID:    {Name: "kernel_id"},
		FnGridID:      {Name: "grid_id"},
		FnDelay:       {Name: "delay", Args: []Arg{Number}},
	}
	for _, id := range []asm.BuiltinFunc{
		asm.FnMapLookupElem, asm.FnMapUpdateElem, asm.FnMapDeleteElem, asm.FnTracePrintk, asm.FnGetCurrentPidTgid, asm.FnLoop,
		asm.FnKtimeGetNs, asm.FnRingbufOutput, asm.FnRingbufReserve, asm.FnRingbufSubmit, asm.FnRingbufDiscard,
	} {
		helpers[id] = host[id]
	}
	return helpers
}
