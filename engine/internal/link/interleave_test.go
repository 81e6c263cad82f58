package link

import (
	"encoding/binary"
	"fmt"
	"iter"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/cilium/ebpf"

	"xtop/engine/internal/interp"
	"xtop/engine/internal/maps"
)

const arenaAt, argumentsAt = 1 << 40, 2 << 40

// A stage runs threads over one map, an access at a time, in a seeded order. It stops some of them for good.
type stage struct {
	*testing.T
	maps.Map
	random *rand.Rand
	clock  int
	code   map[string]*Program
}

func newStage(t *testing.T, spec ebpf.MapSpec) *stage {
	arena := must(maps.NewArena(1 << 20))
	t.Cleanup(func() { _ = arena.Close() })
	layout := must(maps.Plan(&spec, 8))
	layout.Start = must(arena.Allocate(layout.Size)).Start
	return &stage{T: t, Map: maps.Map{Layout: layout, Arena: arena}, code: map[string]*Program{}}
}

type killed struct{}

// An actor is a thread of a stage. It calls a helper with the address of memory in r2.
type actor func(name string, memory []byte, r3, r4 uint64) int64

func (s *stage) actor(pause func() bool) actor {
	stack := interp.Region{Base: 4 << 40, Data: make([]byte, interp.StackSize)}
	return func(name string, memory []byte, r3, r4 uint64) int64 {
		if s.code[name] == nil {
			s.code[name] = Operation(s.Arena, &Map{Layout: s.Layout}, name)
		}
		env := interp.Env{
			Regions:   []interp.Region{{Base: arenaAt + uint64(s.Start), Data: s.Bytes()}, {Base: argumentsAt, Data: memory}},
			Addresses: s.code[name].Addresses(Binding{Arena: arenaAt}, 0),
			Stack:     stack,
			Watch: func(address uint64) {
				if address>>40 == arenaAt>>40 && !pause() {
					panic(killed{})
				}
			},
		}
		return int64(must(interp.Run(s.Context(), s.code[name].Code, env, [5]uint64{0, argumentsAt, r3, r4})))
	}
}

// play runs each thread for stretches of any length, so that one may sleep through all that the others do.
func (s *stage) play(threads int, script func(thread int, call actor)) {
	type thread struct {
		step func() (struct{}, bool)
		kill func()
	}
	var alive []thread
	for i := range threads {
		step, kill := iter.Pull(func(yield func(struct{}) bool) {
			defer func() {
				if r := recover(); r != nil && r != (killed{}) {
					panic(r)
				}
			}()
			script(i, s.actor(func() bool { return yield(struct{}{}) }))
		})
		alive = append(alive, thread{step, kill})
	}
	for len(alive) > 0 {
		i, going := s.random.IntN(len(alive)), true
		for n := 1 + s.random.IntN(1<<s.random.IntN(7)); n > 0 && going; n-- {
			_, going = alive[i].step()
		}
		if !going || s.random.IntN(40) == 0 {
			alive[i].kill()
			alive = slices.Delete(alive, i, i+1)
		}
	}
}

// An event is an operation on one key. One that never ended may have taken effect or not.
type event struct {
	name         string
	value, flags uint64
	result       int64
	start, end   int
}

// apply gives what a sequential map does with a key whose value is held, or 0 if it is absent.
func (e event) apply(held uint64) (after uint64, result int64) {
	const absent, exists = -2, -17
	switch {
	case e.name == "lookup" || e.name == "read":
		return held, int64(held)
	case held == 0 && (e.name == "delete" || e.flags == uint64(ebpf.UpdateExist)):
		return 0, absent
	case e.name == "delete":
		return 0, 0
	case held != 0 && e.flags == uint64(ebpf.UpdateNoExist):
		return held, exists
	}
	return e.value, 0
}

// linearizable reports whether the events can have happened one at a time, each between its start and its end.
func linearizable(events []event, held uint64) bool {
	first := math.MaxInt
	for _, e := range events {
		first = min(first, e.end)
	}
	for i, e := range events {
		after, result := e.apply(held)
		if e.name == "lookup" { // its value may be gone by the time that it is read
			result = min(result, 1)
		}
		if e.start < first && (e.end == math.MaxInt || result == e.result) && linearizable(slices.Concat(events[:i], events[i+1:]), after) {
			return true
		}
	}
	return first == math.MaxInt
}

func TestHashIsLinearizableWhileThreadsDie(t *testing.T) {
	t.Parallel()
	const keys = 3
	s := newStage(t, ebpf.MapSpec{Type: ebpf.Hash, KeySize: 8, ValueSize: 8, MaxEntries: keys}) // so it is often just full
	s.Mask = 1                                                                                  // and keys collide
	for seed := range uint64(rounds) {
		clear(s.Bytes())
		s.random = rand.New(rand.NewPCG(seed, 0))
		var events [keys][]*event
		operate := func(call actor, name string, key int, flags uint64) {
			s.clock++
			e := &event{name: name, value: uint64(s.clock), flags: flags, start: s.clock, end: math.MaxInt}
			events[key] = append(events[key], e)
			e.result = min(1, call("hash_"+name, must(binary.Append(nil, binary.LittleEndian, []uint64{uint64(key), e.value})), argumentsAt+8, flags))
			s.clock++
			e.end = s.clock
		}
		s.play(3, func(_ int, call actor) {
			for range 5 {
				operate(call, []string{"update", "update", "delete", "lookup"}[s.random.IntN(4)], s.random.IntN(keys), uint64(s.random.IntN(4)%3))
			}
		})
		var final [keys]int64
		for key, values := range s.All() {
			if final[key[0]] != 0 {
				t.Fatalf("seed %d: key %d is there twice", seed, key[0])
			}
			final[key[0]] = int64(binary.LittleEndian.Uint64(values[0]))
		}
		for key := range keys {
			history := []event{{name: "read", result: final[key], start: s.clock + 1, end: s.clock + 2}}
			for _, e := range events[key] {
				history = append(history, *e)
			}
			if !linearizable(history, 0) {
				t.Fatalf("seed %d: no order explains what happened to key %d: %+v", seed, key, history)
			}
		}
	}
}

func TestRingDeliversPastDeadWriters(t *testing.T) {
	t.Parallel()
	s := newStage(t, ebpf.MapSpec{Type: ebpf.RingBuf, MaxEntries: 4096})
	reader, now := maps.NewReader(&s.Map), time.Unix(0, 0)
	for seed := range uint64(rounds / 3) {
		s.random = rand.New(rand.NewPCG(seed, 0))
		tried, sent, got := map[string]bool{}, map[string]bool{}, map[string]int{}
		send := func(call actor, name string) {
			text := fmt.Sprintf("%d %s%*s", seed, name, s.random.IntN(40), "")
			tried[text] = true
			sent[text] = call("ringbuf_output", []byte(text), uint64(len(text)), 0) == 0
		}
		read := func() { reader.Read(now, func(record []byte) { got[string(record)]++ }) }
		s.play(3, func(thread int, call actor) {
			for i := range 3 {
				send(call, fmt.Sprint(thread, i))
				read()
			}
		})
		send(s.actor(func() bool { return true }), "last")
		for range 4 {
			now = now.Add(maps.Patience)
			read()
		}
		for text, ok := range sent {
			if !ok || got[text] != 1 {
				t.Fatalf("seed %d: %q found room: %v, and came %d times", seed, text, ok, got[text])
			}
		}
		for text := range got {
			if !tried[text] {
				t.Fatalf("seed %d: nobody sent %q", seed, text)
			}
		}
	}
	if reader.Lost() == 0 {
		t.Error("no writer died with a record")
	}
}

const rounds = 3000
