package memory

import (
	"cmp"

	"xtop/engine"
	"xtop/recorder"
)

// A heap is a kind of memory.
type heap uint32

const (
	host heap = iota
	device
	heaps
)

var (
	allocatedKinds = [heaps]recorder.AmountKind{recorder.AmountAllocated, recorder.AmountDeviceAllocated}
	freedKinds     = [heaps]recorder.AmountKind{recorder.AmountFreed, recorder.AmountDeviceFreed}
)

// A function allocates, frees its first argument, or does both.
type function struct {
	symbol, shown string
	heap          heap
	// The block has size times count bytes. Both are arguments, numbered from 1; 0 is none.
	size, count uint8
	// status is set if it returns 0 for success, and stores the block where its first argument points.
	status bool
	frees  bool
}

const newObject, newArray = "operator new", "operator new[]"

// functions leaves out those that only pass their work on to one of these, as strdup and reallocarray do.
var functions = []function{
	{symbol: "malloc", size: 1},
	{symbol: "calloc", size: 2, count: 1},
	{symbol: "realloc", size: 2, frees: true},
	{symbol: "posix_memalign", size: 3, status: true},
	{symbol: "memalign", size: 2},
	{symbol: "aligned_alloc", size: 2},
	{symbol: "valloc", size: 1},
	{symbol: "pvalloc", size: 1},
	{symbol: "free", frees: true},
	{symbol: "mallocx", size: 1},
	{symbol: "rallocx", size: 2, frees: true},
	{symbol: "dallocx", frees: true},
	{symbol: "sdallocx", frees: true},
	// Redis adds these to its copy of jemalloc.
	{symbol: "malloc_with_usize", shown: "malloc", size: 1},
	{symbol: "calloc_with_usize", shown: "calloc", size: 2, count: 1},
	{symbol: "realloc_with_usize", shown: "realloc", size: 2, frees: true},
	{symbol: "free_with_usize", frees: true},

	{symbol: "_Znwm", shown: newObject, size: 1},
	{symbol: "_Znam", shown: newArray, size: 1},
	{symbol: "_ZnwmRKSt9nothrow_t", shown: newObject, size: 1},
	{symbol: "_ZnamRKSt9nothrow_t", shown: newArray, size: 1},
	{symbol: "_ZnwmSt11align_val_t", shown: newObject, size: 1},
	{symbol: "_ZnamSt11align_val_t", shown: newArray, size: 1},
	{symbol: "_ZnwmSt11align_val_tRKSt9nothrow_t", shown: newObject, size: 1},
	{symbol: "_ZnamSt11align_val_tRKSt9nothrow_t", shown: newArray, size: 1},
	{symbol: "_ZdlPv", frees: true},
	{symbol: "_ZdaPv", frees: true},
	{symbol: "_ZdlPvm", frees: true},
	{symbol: "_ZdaPvm", frees: true},
	{symbol: "_ZdlPvSt11align_val_t", frees: true},
	{symbol: "_ZdaPvSt11align_val_t", frees: true},
	{symbol: "_ZdlPvmSt11align_val_t", frees: true},
	{symbol: "_ZdaPvmSt11align_val_t", frees: true},

	{heap: device, symbol: "cuMemAlloc_v2", shown: "cuMemAlloc", size: 2, status: true},
	{heap: device, symbol: "cuMemAllocPitch_v2", shown: "cuMemAllocPitch", size: 3, count: 4, status: true},
	{heap: device, symbol: "cuMemAllocManaged", size: 2, status: true},
	{heap: device, symbol: "cuMemAllocAsync", size: 2, status: true},
	{heap: device, symbol: "cuMemAllocAsync_ptsz", shown: "cuMemAllocAsync", size: 2, status: true},
	{heap: device, symbol: "cuMemAllocFromPoolAsync", size: 2, status: true},
	{heap: device, symbol: "cuMemAllocFromPoolAsync_ptsz", shown: "cuMemAllocFromPoolAsync", size: 2, status: true},
	{heap: device, symbol: "cuMemCreate", size: 2, status: true},
	{heap: device, symbol: "cuMemFree_v2", frees: true},
	{heap: device, symbol: "cuMemFreeAsync", frees: true},
	{heap: device, symbol: "cuMemFreeAsync_ptsz", frees: true},
	{heap: device, symbol: "cuMemRelease", frees: true},
}

// An allocator is a file that has some of the functions, with a prefix to their names.
type allocator struct {
	file, prefix string
	heap         heap
}

// libraries are named, since to search every file of a program such as PyTorch takes seconds. The C++ library is not
// among them: its operators call malloc and free.
var libraries = []allocator{
	{file: "libc"}, {file: "ld-musl-x86_64"}, {file: "ld-musl-aarch64"}, {file: "jemalloc"}, {file: "tcmalloc"}, {file: "tcmalloc_minimal"},
	{file: "tcmalloc_and_profiler"}, {file: "mimalloc"},
}

var driver = allocator{file: "libcuda", heap: device}

// leaves are the frames that end the stacks, by function.
var leaves = func() (symbols []recorder.Symbol) {
	for _, f := range functions {
		symbols = append(symbols, recorder.Symbol{Kind: recorder.FrameNative, Name: cmp.Or(f.shown, f.symbol)})
	}
	return symbols
}()

// cookie is read by memory.bpf.c, which sends the index back.
func (f function) cookie(index int) uint64 {
	cookie := uint64(f.heap) | uint64(f.size)<<8 | uint64(f.count)<<16 | uint64(index)<<32
	if f.status {
		cookie |= 1 << 24
	}
	return cookie
}

// programs are those of memory.bpf.c.
type programs struct{ enter, leave, release *engine.Program }

// hooks returns those that see allocations, and those that see frees.
func (p programs) hooks(allocators ...allocator) (allocations, frees []engine.Hook) {
	for _, a := range allocators {
		for i, f := range functions {
			hook := func(program *engine.Program, kind engine.SiteKind) engine.Hook {
				return engine.Hook{Program: program, Site: engine.Site{Kind: kind, Library: a.file, Name: a.prefix + f.symbol}, Cookie: f.cookie(i)}
			}
			if f.heap == a.heap && f.size != 0 {
				allocations = append(allocations, hook(p.enter, engine.Entry), hook(p.leave, engine.Return))
			}
			if f.heap == a.heap && f.frees {
				frees = append(frees, hook(p.release, engine.Entry))
			}
		}
	}
	return allocations, frees
}
