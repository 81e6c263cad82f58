//go:build amd64 || arm64

package engine

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"
	"unsafe"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/ringbuf"
	"golang.org/x/sys/unix"

	"xtop/internal/testenv"
)

// A twin is the same object in the engine and in the kernel, run by one thread on one CPU.
type twin struct {
	rig
	t      *testing.T
	kernel *ebpf.Collection
	random *rand.Rand
}

func onEachTwin(t *testing.T, test func(twin)) {
	testenv.Root(t)
	onEachRig(t, func(t *testing.T, r rig) {
		spec := must(ebpf.LoadCollectionSpecFromReader(bytes.NewReader(runtimeBytes(t))))
		// The kernel lacks one of their helpers.
		maps.DeleteFunc(spec.Programs, func(name string, _ *ebpf.ProgramSpec) bool { return strings.HasPrefix(name, "take_") })
		for _, p := range spec.Programs {
			p.Type = ebpf.RawTracepoint
		}
		kernel, err := ebpf.NewCollection(spec)
		if err != nil {
			t.Fatalf("%-20v", err)
		}
		defer kernel.Close()
		runtime.LockOSThread() // for good, since its affinity changes
		var allowed, one unix.CPUSet
		must(0, unix.SchedGetaffinity(0, &allowed))
		for cpu := 0; one.Count() == 0; cpu++ {
			if allowed.IsSet(cpu) {
				one.Set(cpu)
			}
		}
		must(0, unix.SchedSetaffinity(0, &one))
		test(twin{r, t, kernel, rand.New(rand.NewPCG(1, 2))})
	})
}

func (w twin) inKernel(program string, context ...uint64) outcome {
	context = append(context, make([]uint64, 8-len(context))...)
	returned := must(w.kernel.Programs[program].Run(&ebpf.RunOptions{Context: context}))
	return outcomeOf(uint64(returned), must(w.kernel.Maps[".bss"].LookupBytes(uint32(0))))
}

func (w twin) agree(program string, context ...uint64) outcome {
	w.t.Helper()
	got, want := w.run(program, context...), w.inKernel(program, context...)
	if got != want {
		w.t.Fatalf("%s%v gives\n%v, and in the kernel\n%v", program, context, got, want)
	}
	return got
}

func (w twin) below(n int) uint64 { return uint64(w.random.IntN(n)) }

func TestMapsAgreeWithKernel(t *testing.T) {
	onEachTwin(t, func(w twin) {
		compared := entryMaps[:7] // what an LRU map evicts is its own choice, and these never fill
		results := map[int64]bool{}
		for range 6000 {
			operation := []uint64{0, 1, 1, 1, 2}[w.below(5)]
			results[w.agree("operate", w.below(len(compared)), operation, w.below(24), w.random.Uint64(), w.below(4)).result] = true
		}
		for _, errno := range []unix.Errno{0, unix.ENOENT, unix.E2BIG, unix.EEXIST, unix.EINVAL} {
			if !results[-int64(errno)] {
				w.t.Errorf("no operation gave %v", errno)
			}
		}
		for _, name := range compared {
			got, want := map[string]string{}, map[string]string{}
			for key, values := range w.Map(name).All() {
				got[string(key)] = fmt.Sprint(values.Sum())
			}
			m := w.kernel.Maps[name]
			for key := must(m.NextKeyBytes(nil)); key != nil; key = must(m.NextKeyBytes(key)) {
				values := [][]byte{must(m.LookupBytes(key))}
				want[string(key)] = fmt.Sprint(Values(slices.Collect(slices.Chunk(values[0], int(m.ValueSize())))).Sum())
			}
			if !maps.Equal(got, want) || len(got) == 0 {
				w.t.Errorf("%s holds %q, and in the kernel %q", name, got, want)
			}
		}
	})
}

func TestRingAgreesWithKernel(t *testing.T) {
	onEachTwin(t, func(w twin) {
		reader := must(ringbuf.NewReader(w.kernel.Maps["ring"]))
		defer func() { _ = reader.Close() }()
		for range 40 {
			for range w.below(300) {
				w.agree("use_ring", w.below(4), w.random.Uint64(), w.below(256), max(w.below(12), 7)-7)
			}
			var want []string
			for reader.SetDeadline(time.Now()); ; {
				record, err := reader.Read()
				if errors.Is(err, os.ErrDeadlineExceeded) {
					break
				}
				want = append(want, string(must(record, err).RawSample))
			}
			if got := w.records("ring"); !slices.Equal(got, want) {
				w.t.Fatalf("read %q, and from the kernel %q", got, want)
			}
		}
		if w.Map("ring").Lost() == 0 {
			w.t.Error("the ring never filled")
		}
	})
}

func addressOf(b []byte) uint64 { return uint64(uintptr(unsafe.Pointer(&b[0]))) }

// edge returns two pages of memory, after which comes one that cannot be read.
func edge(tb testing.TB) []byte {
	page := os.Getpagesize()
	memory := must(unix.Mmap(-1, 0, 3*page, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS))
	tb.Cleanup(func() { _ = unix.Munmap(memory) })
	must(0, unix.Mprotect(memory[2*page:], unix.PROT_NONE))
	return memory[:2*page]
}

func TestHelpersAgreeWithKernel(t *testing.T) {
	onEachTwin(t, func(w twin) {
		memory := edge(w.t)
		for range 1500 {
			end := len(memory) >> w.below(2)
			for i := end - 80; i < min(end+80, len(memory)); i++ {
				memory[i] = byte(w.below(40))
			}
			helper, size, address := w.below(2), w.below(64), addressOf(memory)+uint64(end)-w.below(70)
			got, want := w.run("read_memory", helper, size, address), w.inKernel("read_memory", helper, size, address)
			if got != want {
				w.t.Fatalf("helper %d on %d bytes at %#x gives\n%v, and in the kernel\n%v", helper, size, address, got, want)
			}
		}
		for _, address := range []uint64{0, 1, 1 << 47, 1 << 63, 1<<64 - 1} {
			w.agree("read_memory", 0, 8, address)
			w.agree("read_memory", 1, 8, address)
		}
		w.agree("read_context", 2, 0, 77)
		for _, what := range []uint64{0, 1, 2, 7} {
			for n := range uint64(32) {
				w.agree("describe", what, n)
			}
		}
		for _, clock := range []uint64{3, 4} {
			if before, got, after := w.inKernel("describe", clock), w.run("describe", clock), w.inKernel("describe", clock); got.result < before.result || got.result > after.result {
				w.t.Errorf("clock %d reads %d, between the kernel's %d and %d", clock, got.result, before.result, after.result)
			}
		}
		w.agree("loop", 1<<23+1)
		for range 200 {
			w.agree("loop", w.below(40), w.below(60), w.below(8)/7, w.below(2))
			w.agree("begin", w.below(4), w.below(4), w.below(9))
		}
	})
}
