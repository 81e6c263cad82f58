//go:build amd64 || arm64

package engine

import (
	"bytes"
	"runtime"
	"slices"
	"sync"
	"testing"
	"time"
	"unsafe"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"xtop/engine/internal/host"
	"xtop/engine/internal/link"
	"xtop/internal/testenv"
)

// cpuTime returns the most CPU time that a turn took for any of some threads, which take their turns together.
func cpuTime(threads int, turn func(thread int)) time.Duration {
	times := make([]time.Duration, threads)
	var group sync.WaitGroup
	for i := range threads {
		group.Go(func() {
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
			var start, end unix.Timespec
			must(0, unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &start))
			turn(i)
			must(0, unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &end))
			times[i] = time.Duration(end.Nano() - start.Nano())
		})
	}
	group.Wait()
	return slices.Max(times)
}

// BenchmarkHelpers reports the median of its turns: the time of one operation here and in the kernel, and that of a
// whole run with one operation, by one thread and by two at once.
func BenchmarkHelpers(b *testing.B) {
	testenv.Root(b)
	_, object := testenv.BPFObject(b, "costs")
	spec := must(ebpf.LoadCollectionSpecFromReader(bytes.NewReader(object)))
	for _, p := range spec.Programs {
		p.Type = ebpf.RawTracepoint
	}
	kernel := must(ebpf.NewCollection(spec))
	defer kernel.Close()
	for _, p := range newRig(b, JIT, object).Programs() {
		b.Run(p.Name(), func(b *testing.B) {
			const operations, most = 127_000, 127
			loaded, stacks := must(p.load()), []host.Stack{host.NewStack(), host.NewStack()}
			ours := func(threads int, repeats uint64) time.Duration {
				return cpuTime(threads, func(thread int) {
					context := unsafe.Slice((*uint64)(unsafe.Add(stacks[thread].Top, link.ThreadSize)), 2)
					context[0], context[1] = uint64(thread), repeats
					for range operations / repeats {
						loaded.Call([5]uint64{uint64(uintptr(unsafe.Pointer(&context[0])))}, stacks[thread])
					}
				})
			}
			inKernel := func(repeats uint64) time.Duration {
				return cpuTime(1, func(int) {
					for range operations / most {
						must(kernel.Programs[p.Name()].Run(&ebpf.RunOptions{Context: []uint64{0, repeats}}))
					}
				})
			}
			times := map[string][]time.Duration{}
			for b.Loop() {
				for unit, took := range map[string]time.Duration{
					"ns/op": ours(1, most), "kernel-ns/op": inKernel(most) - inKernel(0), "ns/run": ours(1, 1), "ns/run-of-two": ours(2, 1),
				} {
					times[unit] = append(times[unit], took)
				}
			}
			for unit, all := range times {
				slices.Sort(all)
				b.ReportMetric(float64(all[len(all)/2])/operations, unit)
			}
		})
	}
}

func BenchmarkInstantiate(b *testing.B) {
	for _, name := range []string{"accepted", "runtime"} {
		_, data := testenv.BPFObject(b, name)
		b.Run(name, func(b *testing.B) {
			arena, o := must(NewArena(0)), must(LoadObject(data))
			defer func() { _ = arena.Close() }()
			for b.Loop() {
				in := must(arena.Instantiate(o, nil))
				for _, p := range in.Programs() {
					must(p.image())
				}
				in.Close()
			}
		})
	}
}
