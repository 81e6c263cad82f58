//go:build amd64 || arm64

package engine

import (
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"

	"xtop/internal/testenv"
)

func TestMapsFromGo(t *testing.T) {
	onEachRig(t, func(t *testing.T, r rig) {
		for which, name := range entryMaps {
			m := r.Map(name)
			key, value := words(5, 5<<48)[:m.Spec().KeySize], words(10, 20, 30)[:m.Spec().ValueSize]
			r.run("operate", uint64(which), 1, 5, 99)
			must(0, m.Update(key, value))
			if got := must(m.Lookup(key)).Sum(); got[0] != 10 || got[1] != 20 {
				t.Errorf("%s holds %v", name, got)
			}
			if got := r.run("operate", uint64(which), 0, 5).result; got != 70 && m.memory.SlotStride == 0 {
				t.Errorf("a program finds %d in %s", got, name)
			}
			if m.Update(key[1:], value) == nil || m.Update(key, value[1:]) == nil {
				t.Errorf("%s takes a key or a value of the wrong size", name)
			}
			if err := m.Delete(key); (err != nil) != strings.HasSuffix(name, "array") {
				t.Errorf("deleting from %s: %v", name, err)
			} else if _, after := m.Lookup(key); err == nil && !errors.Is(after, ErrNoKey) {
				t.Errorf("a deleted key of %s gives %v", name, after)
			}
		}
		for key := range 13 {
			if err := r.Map("hash").Update(index(key), words(0, 0)); errors.Is(err, ErrFull) != (key == 12) {
				t.Errorf("key %d of 12: %v", key+1, err)
			}
		}
		if r.Map(".rodata").Update(index(0), must(r.Map(".rodata").Lookup(index(0)))[0]) == nil {
			t.Error("constants can be changed")
		}
		must(0, r.Map("stages").SetProgram(1, must(r.Program("finish"))))
		must(0, r.Map("stages").Delete(index(2)))
		if set, deleted := r.run("begin", 1).returned, r.run("begin", 2).returned; set != 3 || deleted != 1 {
			t.Errorf("tail calls through a set and a deleted entry return %d and %d", set, deleted)
		}
	})
}

func TestLRUKeepsWhatIsUsed(t *testing.T) {
	onEachRig(t, func(t *testing.T, r rig) {
		const which, hot = 7, 1
		for key := range uint64(200) {
			if r.run("count", which, hot).returned != 0 || r.run("operate", which, 1, 100+key).result != 0 {
				t.Fatalf("no room is made for key %d", key)
			}
		}
		var keys []uint32
		for key := range r.Map("small_lru").All() {
			keys = append(keys, binary.LittleEndian.Uint32(key))
		}
		slices.Sort(keys)
		if count := must(r.Map("small_lru").Lookup(index(hot))).Sum()[0]; count < 180 || len(keys) != 12 || keys[1] < 280 {
			t.Errorf("the map has the keys %v, and the one in use has counted %d", keys, count)
		}
	})
}

func TestHotSwap(t *testing.T) {
	t.Parallel()
	load := func(flags ...string) *Object {
		_, data := testenv.BPFObject(t, "swapped", flags...)
		return must(LoadObject(data))
	}
	o, arena := load(), must(NewArena(3<<20)) // room for one instance, but not two
	defer func() { _ = arena.Close() }()
	r := must(arena.Instantiate(o, nil))
	must(must(r.Program("count")).Run(JIT, nil))
	must(0, o.Set("step", "10"))
	for range 300 {
		earlier := r
		r = must(arena.Instantiate(o, earlier))
		earlier.Close()
		if _, err := earlier.Map("totals").Lookup(index(0)); !errors.Is(err, os.ErrClosed) {
			t.Fatalf("a closed instance's map gives %v", err)
		}
	}
	if runs, calls := must(must(r.Program("count")).Run(JIT, nil)), must(r.Map("totals").Lookup(index(0))).Sum()[0]; runs != 102 || calls != 11 {
		t.Errorf("the variable is %d and the map has %d, want 102 and 11", runs, calls)
	}
	for flag, reason := range map[string]string{"-DENTRIES=9": "max_entries was 8 and is 9", "-DSECOND=errors": "value.bytes has another"} {
		if _, err := arena.Instantiate(load(flag), r); !errors.Is(err, ErrLayoutChanged) || !strings.Contains(err.Error(), reason) {
			t.Errorf("with %s: %v, want %q", flag, err, reason)
		}
	}
	if _, err := arena.Instantiate(o, nil); err == nil || !strings.Contains(err.Error(), "no such room") {
		t.Errorf("a second instance: %v", err)
	}
	r.Close()

	r = must(arena.Instantiate(load("-DENTRIES=0"), nil))
	if _, err := r.Program("count"); err == nil || !strings.Contains(err.Error(), "the map totals: its max_entries is 0") {
		t.Errorf("a program with a bad map: %v", err)
	}
	if _, err := r.Program("idle"); err != nil || must(r.Map(".data").Lookup(index(0))).Sum()[0] != 100 {
		t.Errorf("beside it, a program gives %v, and the variables are %v", err, must(r.Map(".data").Lookup(index(0))))
	}
}

// The interpreter lets the programs reach only the maps' memory, so it shows any access that damage leads astray.
func TestDamagedArenaHarmsNobody(t *testing.T) {
	t.Parallel()
	r, random := newRig(t, Interpreter, runtimeBytes(t)), rand.New(rand.NewPCG(3, 4))
	context, _ := stackContext(t)
	number := func() uint64 {
		return []uint64{0, 0, 0, 1 << 31, 1<<32 - 8, 1<<64 - 8, random.Uint64()}[random.IntN(7)] + random.Uint64N(14)
	}
	for round := 1; round < 12; round += 2 {
		for _, m := range append(r.Maps(), r.prints) {
			memory := m.memory.Bytes()
			for at := 0; at+8 <= min(len(memory), 32<<10); at += 8 {
				if random.IntN(12) < round {
					binary.LittleEndian.PutUint64(memory[at:], number())
				}
			}
		}
		binary.LittleEndian.PutUint64(r.arena.memory.Header(), number()) // the slots in use
		for which := range uint64(len(entryMaps)) {
			for operation := range uint64(3) {
				r.run("operate", which, operation, number(), number(), random.Uint64N(3))
			}
		}
		r.run("use_ring", random.Uint64N(4), 0, number())
		r.run("take_stack", context(1+random.Uint64N(2), 1<<8)...)
		r.run("print")
		r.ReadPrints(func(Print) {})
		for _, m := range r.Maps() {
			key, entries := make([]byte, m.Spec().KeySize), 0
			_, _ = m.Lookup(key)
			_, _ = m.Update(key, make([]byte, m.Spec().ValueSize)), m.Delete(key)
			m.Read(func([]byte) {})
			for range m.All() {
				entries++
			}
			if entries > 1<<15 {
				t.Errorf("%s yields %d entries", m.Spec().Name, entries)
			}
		}
		if got := r.run("describe", 7, 3).result; got != 7 {
			t.Fatalf("a constant has become %d", got)
		}
	}
}

// This one also runs under an emulator, where the kernel's side cannot.
func TestRunLinkedProgramsOnBothBackEnds(t *testing.T) {
	t.Parallel()
	reference, jit, random := newRig(t, Interpreter, runtimeBytes(t)), newRig(t, JIT, runtimeBytes(t)), rand.New(rand.NewPCG(5, 6))
	n := random.Uint64N
	for range 400 {
		for program, context := range [][]uint64{
			{n(8), n(3), n(24), random.Uint64(), n(3)}, {n(8), n(24)}, {n(4), random.Uint64(), n(256)},
			{[]uint64{1, 7}[n(2)], n(32)}, {n(40), n(60), 0, n(2)}, {n(4), n(4), n(9)}, {n(3), 11, 12},
		} {
			name := []string{"operate", "count", "use_ring", "describe", "loop", "begin", "read_context"}[program]
			if got, want := jit.run(name, context...), reference.run(name, context...); got != want {
				t.Fatalf("%s%v gives\n%v, and on the interpreter\n%v", name, context, got, want)
			}
		}
		if n(50) == 0 && !slices.Equal(jit.records("ring"), reference.records("ring")) {
			t.Fatal("the rings differ")
		}
	}
	if before, now, after := reference.run("describe", 3), jit.run("describe", 3), reference.run("describe", 3); now.result < before.result || now.result > after.result {
		t.Errorf("the clock reads %d, between %d and %d", now.result, before.result, after.result)
	}
}
