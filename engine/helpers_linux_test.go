//go:build amd64 || arm64

package engine

import (
	"bytes"
	"encoding/binary"
	"os"
	"runtime"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"xtop/engine/internal/link"
)

func TestPrints(t *testing.T) {
	onEachRig(t, func(t *testing.T, r rig) {
		memory := edge(t)
		name := memory[len(memory)-4:]
		copy(name, "tea\x00")
		r.run("print", 1<<64-2, addressOf(name))
		var texts []string
		r.ReadPrints(func(p Print) {
			if texts = append(texts, p.Text); p.PID != os.Getpid() || p.TID == 0 || p.Time <= 0 {
				t.Errorf("the print is %+v", p)
			}
		})
		if want := []string{"-2% of tea is fffffffffffffffe\n", "[  254] [tea   ] [000a] x  -2"}; !slices.Equal(texts, want) {
			t.Errorf("printed %q, want %q", texts, want)
		}
	})
}

func FuzzRecords(f *testing.F) {
	header := printHeader{FormatSize: 12, ValueCount: 3, Strings: 2}
	f.Add(slices.Concat(must(binary.Append(nil, binary.LittleEndian, header)), []byte("%5d %s %llx."), make([]byte, printedString)))
	f.Add(words(1<<32|3, 4096, 8, 0, 0, 0))
	f.Fuzz(func(t *testing.T, record []byte) {
		if p, ok := parsePrint(record); ok && len(p.Text) > len(record)+12*1000 {
			t.Errorf("%d bytes make a text of %d", len(record), len(p.Text))
		}
		if s, err := ParseSample(record); err == nil && len(s.Data)+8*len(s.Registers)+len(s.Stack) > len(record) {
			t.Error("a sample is larger than its record")
		}
	})
}

// stackContext returns the context of take_stack, on a stack of three frames that ends at an unreadable page.
func stackContext(t *testing.T) (context func(helper, argument uint64) []uint64, stack []byte) {
	memory := edge(t)
	stack = memory[len(memory)-64:]
	sp := addressOf(stack)
	copy(stack, words(0x100, 0, sp+32, 0x200, sp+48, 0x300, sp+64, 0x400))
	return func(helper, argument uint64) []uint64 {
		if runtime.GOARCH == "arm64" {
			return []uint64{helper, argument, 29: sp + 16, 30: 0x100, 31: sp, 32: 0x50}
		}
		return []uint64{helper, argument, 4: sp + 16, 16: 0x50, 19: sp}
	}, stack
}

func TestStacks(t *testing.T) {
	onEachRig(t, func(t *testing.T, r rig) {
		const user = 1 << 8
		context, stack := stackContext(t)
		for flags, want := range map[uint64][]uint64{user: {0x50, 0x200, 0x300, 0x400}, user | 3: {0x400}, user | 9: {}, 0: {}} {
			got := r.run("take_stack", context(0, flags)...)
			if got.result != int64(8*len(want)) || !bytes.Equal(got.bytes[:40], append(words(want...), make([]byte, 40-8*len(want))...)) {
				t.Errorf("with flags %#x the stack is %v, want %#x", flags, got, want)
			}
		}
		// At a function's entry its caller is in no frame yet.
		(*link.Thread)(r.arena.stacks.idle[0].Top).Frameless = 1
		id := r.run("take_stack", context(1, user)...).result
		want := words(0x50, 0x100, 0x200, 0x300, 0x400, 0, 0, 0)
		if got, err := r.Map("stacks").Lookup(index(int(id))); err != nil || !bytes.Equal(got[0], want) {
			t.Fatalf("stack %d is %x (%v), want %x", id, got, err, want)
		}
		if again := r.run("take_stack", context(1, user)...).result; again != id {
			t.Errorf("the same stack has the ids %d and %d", id, again)
		}
		results := map[int64]bool{}
		for i := range 100 {
			stack[56] = byte(i)
			results[r.run("take_stack", context(1, user)...).result] = true
		}
		if got := must(r.Map("stacks").Lookup(index(int(id)))); !results[-int64(unix.EEXIST)] || len(results) < 32 || !bytes.Equal(got[0], want) {
			t.Errorf("100 stacks in 64 buckets have the ids %v, and the first has become %x", results, got)
		}
	})
}

func TestSamples(t *testing.T) {
	onEachRig(t, func(t *testing.T, r rig) {
		context, stack := stackContext(t)
		// Only what is used of a record stays reserved, or the third would find no room.
		limits := []uint64{600_000, 600_000, 20}
		for _, most := range limits {
			r.run("take_stack", context(2, most)...)
		}
		records := r.records("big_ring")
		if len(records) != len(limits) {
			t.Fatalf("%d records, want %d", len(records), len(limits))
		}
		for i, record := range records {
			s, given := must(ParseSample([]byte(record))), context(2, limits[i])
			if string(s.Data) != "label" || !slices.Equal(s.Registers[:len(given)], given) || s.StackAddress != addressOf(stack) || !bytes.Equal(s.Stack, stack[:min(64, limits[i])]) {
				t.Errorf("sample %d is %+v", i, s)
			}
		}
	})
}

func TestSampleOfAnEvent(t *testing.T) {
	onEachRig(t, func(t *testing.T, r rig) {
		if got := r.run("take_event_stack").returned; got != -int32(unix.EOPNOTSUPP) {
			t.Errorf("without registers it returns %d", got)
		}
		context, stack := stackContext(t)
		registers := edge(t)
		copy(registers, words(context(0, 0)...))
		(*link.Thread)(r.arena.stacks.idle[0].Top).Registers = addressOf(registers)
		if r.backend == JIT { // the interpreter keeps a program from memory that it was not given
			r.run("take_event_stack")
			if s := must(ParseSample([]byte(r.records("big_ring")[0]))); !bytes.Equal(s.Stack, stack) {
				t.Errorf("the sample is %+v", s)
			}
		}
	})
}

func TestEventsClocksAndChance(t *testing.T) {
	onEachRig(t, func(t *testing.T, r rig) {
		r.run("send_event", 7)
		if got := r.records("events"); !slices.Equal(got, []string{string(words(7))}) {
			t.Errorf("the events are %q", got)
		}
		var before, after unix.Timespec
		must(0, unix.ClockGettime(unix.CLOCK_MONOTONIC, &before))
		now := r.run("describe", 3).result
		if must(0, unix.ClockGettime(unix.CLOCK_MONOTONIC, &after)); now < before.Nano() || now > after.Nano() {
			t.Errorf("the clock reads %d, between %d and %d", now, before.Nano(), after.Nano())
		}
		var ones [33]int
		for range 1000 {
			for bit, n := 0, r.run("describe", 5).result; bit < len(ones); bit++ {
				ones[bit] += int(n >> bit & 1)
			}
		}
		if slices.Min(ones[:32]) < 380 || slices.Max(ones[:32]) > 620 || ones[32] != 0 {
			t.Errorf("of 1000 random numbers, so many have each bit set: %v", ones)
		}
	})
}

func TestPaddingIsZeros(t *testing.T) {
	onEachRig(t, func(t *testing.T, r rig) {
		r.run("use_ring", 0, 1<<63, 0, 4) // which fails, and leaves its numbers on the stack
		r.run("send_padded", 7)
		if got := r.records("ring"); !slices.Equal(got, []string{string(words(1, 7))}) {
			t.Errorf("the records are %q", got)
		}
	})
}

func TestHighHalvesOfArgumentsAreIgnored(t *testing.T) {
	onEachRig(t, func(t *testing.T, r rig) {
		if got := r.run("begin", 1<<40|2, 0, 1); got.returned != 3 || got.result != 100 {
			t.Errorf("the tail call gives %d and %d", got.returned, got.result)
		}
		if got := r.run("loop", 1<<40|4, 9).result; got != 4_000_006 {
			t.Errorf("the loop gives %d", got)
		}
	})
}

func TestImageSaysWhatItNeeds(t *testing.T) {
	t.Parallel()
	r := newRig(t, JIT, runtimeBytes(t))
	for name, want := range map[string]link.Program{
		"churn":       {Reads: 0b11},
		"begin":       {Reads: 1<<(must(r.Program("begin")).contextSize/8) - 1, Needs: link.NeedsPidTgid | link.NeedsStack},
		"read_memory": {Reads: 0b111, Needs: link.NeedsPidTgid, Syscalls: slices.Sorted(slices.Values([]int{unix.SYS_GETPID, unix.SYS_GETTID, unix.SYS_PROCESS_VM_READV}))},
	} {
		got := must(must(r.Program(name)).image())
		if got.Reads != want.Reads || got.Needs != want.Needs || name != "begin" && !slices.Equal(got.Syscalls, want.Syscalls) {
			t.Errorf("%s reads %#b, needs %#b and calls %v; want %#b, %#b and %v", name, got.Reads, got.Needs, got.Syscalls, want.Reads, want.Needs, want.Syscalls)
		}
	}
}
