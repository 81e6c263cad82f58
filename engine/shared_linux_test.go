//go:build amd64 || arm64

package engine

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"

	"xtop/engine/internal/host"
	"xtop/engine/internal/interp"
	"xtop/engine/internal/link"
	"xtop/internal/testenv"
)

// A runner is a process of testdata/engine/runner.c, which has the arena at an address of its own.
type runner struct {
	*exec.Cmd
	output *bufio.Reader
}

type tally struct{ runs, failures, nested uint64 }

func buildRunner(t *testing.T) string {
	return testenv.Compile(t, "gcc", "engine/runner.c", "-O2", "-pthread")
}

func (r rig) start(t *testing.T, path, program, arguments string) runner {
	cmd := exec.Command(path, strings.Fields(arguments)...)
	cmd.ExtraFiles, cmd.Stderr = []*os.File{r.arena.file()}, os.Stderr
	input, output := must(cmd.StdinPipe()), bufio.NewReader(must(cmd.StdoutPipe()))
	must(0, cmd.Start())
	t.Cleanup(func() { _, _ = cmd.Process.Kill(), cmd.Wait() })
	var b link.Binding
	must(fmt.Fscanln(output, &b.Arena, &b.Clock))
	if b.Clock += host.ClockOffset(); host.ClockOffset() == 0 {
		b.Clock = 0
	}
	must(input.Write(must(must(r.Program(program)).image()).Bind(b)))
	must(0, input.Close())
	return runner{cmd, output}
}

func finish(t *testing.T, runners ...runner) (sum tally) {
	t.Helper()
	for _, r := range runners {
		var each tally
		if _, err := fmt.Fscanln(r.output, &each.runs, &each.failures, &each.nested); err != nil {
			t.Fatalf("%v: %v", r.Args, r.Wait())
		}
		sum = tally{sum.runs + each.runs, sum.failures + each.failures, sum.nested + each.nested}
	}
	return sum
}

func (r rig) total(name string) (sum uint64) {
	for _, values := range r.Map(name).All() {
		sum += values.Sum()[0]
	}
	return sum
}

func TestProcessesShareMaps(t *testing.T) {
	t.Parallel()
	path, r := buildRunner(t), newRig(t, JIT, runtimeBytes(t))
	var nested uint64
	check := func(what string, got tally) {
		if nested += got.nested; got.failures != 0 {
			t.Errorf("%s: %d of %d runs failed", what, got.failures, got.runs)
		}
	}
	for which, name := range entryMaps[:7] {
		arguments := fmt.Sprintf("4 30000 0 %d key", which)
		got := finish(t, r.start(t, path, "count", arguments), r.start(t, path, "count", arguments))
		if check(name, got); r.total(name) != got.runs {
			t.Errorf("%s counts %d of %d runs", name, r.total(name), got.runs)
		}
	}
	for key := range r.Map("hash").All() {
		must(0, r.Map("hash").Delete(key))
	}
	// As many writers as the map has room.
	check("churn", finish(t, r.start(t, path, "churn", "3 100000 0 writer run"), r.start(t, path, "churn", "3 100000 6 writer run")))
	if nested == 0 {
		t.Error("no signal came inside a run")
	}
}

func TestMoreThreadsThanSlotsCountExactly(t *testing.T) {
	t.Parallel()
	r := newRig(t, JIT, runtimeBytes(t))
	r.arena.memory.Slots = 16 // for what is linked from now on
	r.Instance = must(r.arena.Instantiate(must(LoadObject(runtimeBytes(t))), nil))
	got := finish(t, r.start(t, buildRunner(t), "count", "64 300000 0 1 0"))
	// How many find every slot held depends on what else the machine runs.
	if counted := r.total("cpu_array"); counted+r.Missed() != got.runs || counted < got.runs/2 {
		t.Errorf("of %d runs, %d are counted and %d missed", got.runs, counted, r.Missed())
	}
}

func TestRunsAreMissedWhileNoSlotIsFree(t *testing.T) {
	onEachRig(t, func(t *testing.T, r rig) {
		const dead = 1 << 30
		for lease := range slices.Chunk(r.arena.memory.Header()[256:], 128) {
			binary.LittleEndian.PutUint64(lease, dead<<32|1)
		}
		for range 3 {
			r.run("count", 1, 0)
		}
		r.arena.release(dead)
		if r.run("count", 1, 0); r.Missed() != 3 || r.total("cpu_array") != 1 {
			t.Errorf("%d runs are missed and %d counted, want 3 and 1", r.Missed(), r.total("cpu_array"))
		}
	})
}

func TestAbandonedRunsKeepNoSlots(t *testing.T) {
	t.Parallel()
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	r := newRig(t, Interpreter, runtimeBytes(t))
	p, stack, values := must(r.Program("count")), host.NewStack(), regionOf(r.Map("cpu_array").memory.Bytes())
	given := edge(t)[:16]
	copy(given, words(1, 0))
	env := p.environment(stack.Top, given)
	env.Watch = func(address uint64) {
		if address-values.Base < uint64(len(values.Data)) {
			panic("as if by longjmp")
		}
	}
	for range 2 * r.arena.memory.Slots {
		func() {
			defer func() { _ = recover() }()
			must(interp.Run(t.Context(), p.linked.Code, env, [5]uint64{addressOf(given)}))
		}()
	}
	if r.run("count", 1, 0); r.Missed() != 0 || r.total("cpu_array") != 1 {
		t.Errorf("%d runs are missed and %d counted, want 0 and 1", r.Missed(), r.total("cpu_array"))
	}
}

// A ledger checks the records of the program send: each is whole, and a writer's come in order.
type ledger struct {
	t     *testing.T
	next  map[uint64]uint64 // by writer
	count uint64
}

func (l *ledger) read(record []byte) {
	var w [3]uint64
	_, err := binary.Decode(record, binary.LittleEndian, &w)
	if err != nil || w[2] != ^(w[0]^w[1]) || len(record) != 24+int(w[1]&7) || w[1] < l.next[w[0]] {
		l.t.Fatalf("the record %x is damaged or out of order", record)
	}
	l.next[w[0]] = w[1] + 1
	l.count++
}

func TestProcessesShareARing(t *testing.T) {
	t.Parallel()
	path, r := buildRunner(t), newRig(t, JIT, runtimeBytes(t))
	runners := []runner{r.start(t, path, "send", "3 200000 0 writer run"), r.start(t, path, "send", "3 200000 100 writer run")}
	l, ring, done := &ledger{t: t, next: map[uint64]uint64{}}, r.Map("big_ring"), make(chan tally, 1)
	go func() {
		defer close(done)
		done <- finish(t, runners...)
	}()
	var got tally
	for waiting := true; waiting; ring.Read(l.read) {
		select {
		case got = <-done:
			waiting = false
		default:
		}
	}
	if l.count != got.runs-got.failures || ring.Lost() != got.failures || l.count == 0 {
		t.Errorf("%d records were sent and %d refused, but %d came and %d count as lost", got.runs-got.failures, got.failures, l.count, ring.Lost())
	}
}

func TestMapsOutliveKilledProcesses(t *testing.T) { killInsideOperations(t, 3) }

func killInsideOperations(t *testing.T, killRounds int) {
	t.Parallel()
	path, r := buildRunner(t), newRig(t, JIT, runtimeBytes(t))
	l, ring, hash := &ledger{t: t, next: map[uint64]uint64{}}, r.Map("big_ring"), r.Map("hash")
	for round := range killRounds {
		counted, writer := r.total("cpu_hash"), uint64(100*round)
		victims := []runner{
			r.start(t, path, "churn", "6 0 0 writer run"), r.start(t, path, "count", "6 0 0 4 key"),
			r.start(t, path, "send", "6 0 "+strconv.Itoa(100*round)+" writer run"),
		}
		testenv.Eventually(t, "the victims to work", func() bool {
			ring.Read(l.read)
			return r.total("cpu_hash") > counted && l.next[writer]+l.next[writer+2]+l.next[writer+4] > 0
		})
		for _, victim := range victims {
			_, _ = victim.Process.Kill(), victim.Wait()
			r.arena.release(victim.Process.Pid)
		}
		for key := range hash.All() {
			must(0, hash.Delete(key))
		}
	}
	if got := finish(t, r.start(t, path, "churn", "6 20000 0 writer run")); got.failures != 0 {
		t.Errorf("afterwards %d of %d runs fail to use the hash map", got.failures, got.runs)
	}
	before := r.total("cpu_hash")
	if got := finish(t, r.start(t, path, "count", "6 20000 0 4 key")); r.total("cpu_hash")-before != got.runs {
		t.Errorf("afterwards %d of %d runs are counted", r.total("cpu_hash")-before, got.runs)
	}
	if leases := r.arena.memory.Header()[256:]; slices.ContainsFunc(leases, func(b byte) bool { return b != 0 }) {
		t.Error("a slot is still leased")
	}
	var serial uint64
	testenv.Eventually(t, "the ring to pass what the dead left", func() bool {
		serial++
		r.run("send", 1<<20, serial)
		ring.Read(l.read)
		return l.next[1<<20] > 0
	})
}
