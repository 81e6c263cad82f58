package dump

import (
	"errors"
	"slices"

	"xtop/internal/fault"
	"xtop/internal/stacks"
	"xtop/internal/target"
	"xtop/internal/unwind"
	"xtop/recorder"
)

const (
	maxCopy = 512 << 10
	redZone = 128

	stackPointer = 7 // in unwind.Regs, on x86-64
)

// A source is a process whose threads are being read.
type source struct {
	process  *target.Process
	stacks   *stacks.Process
	mappings []target.Mapping
}

func newSource(p *target.Process, resolver *stacks.Resolver) *source {
	mappings, _ := p.Mappings()
	return &source{process: p, stacks: resolver.Process(p), mappings: mappings}
}

// A reading is what could be learnt of one thread.
type reading struct {
	*source
	tid int

	gone        bool
	stat        target.Stat
	waitChannel string
	kernel      []string
	stack       recorder.Stack
	note        string
}

// read takes the least intrusive way that gives a whole stack.
func (t *reading) read() {
	var err error
	if t.stat, err = t.process.Stat(t.tid); err != nil || t.stat.Dead() {
		t.gone = true
		return
	}
	t.readKernel()
	blocked, _ := t.process.Blocked(t.tid)
	if t.readBlocked(blocked) && t.stack.Rooted() {
		return
	}
	switch {
	case t.stat.State == 'D':
		err = errors.New("it cannot be interrupted")
	case blocked.InTransfer():
		err = errors.New("that could cut its transfer short")
	default:
		err = t.readStopped()
	}
	if t.gone = errors.Is(err, target.ErrGone); err == nil || t.gone {
		return
	}
	cause, _ := fault.Split(err)
	t.note = "Not stopped: " + cause + "."
	if len(t.stack.Frames) == 0 {
		t.readPythonAlone()
	} else if stack, found := t.stacks.Search(t.tid, stacks.RegsOf(blocked), t.stack); found {
		t.stack = stack
		t.note += " Its outer native frames were found by searching its stack."
	}
}

// readBlocked reads the stack of a waiting thread, and reports whether it lay still meanwhile.
func (t *reading) readBlocked(b target.Blocked) bool {
	if b.PC == 0 {
		return false
	}
	const waits = "voluntary_ctxt_switches"
	before, _ := t.process.Status(t.tid)
	stack := t.stacks.Waiting(t.tid, stacks.RegsOf(b))
	after, _ := t.process.Status(t.tid)
	if now, _ := t.process.Blocked(t.tid); now != b || before.Field(waits) != after.Field(waits) {
		return false
	}
	t.stack = stack
	return true
}

// readStopped stops the thread to copy its stack. A second stop serves one that spans several, as in Go.
func (t *reading) readStopped() error {
	in := stacks.Input{TID: t.tid, Snapshot: unwind.Snapshot{Live: t.process}}
	interpreter := t.stacks.Python()
	if interpreter != nil {
		interpreter.ThreadState(t.tid) // finds it now rather than during the stop
	}
	err := t.process.Stop(t.tid, func(s *target.Stopped) (err error) {
		if in.Snapshot.Regs, err = s.Regs(); err != nil {
			return err
		}
		in.Snapshot.Ranges = t.copyStack(in.Snapshot.Regs.R[stackPointer])
		if interpreter != nil {
			in.Python, err = interpreter.ReadFrames(t.tid, nil)
			in.PythonCaptured = err == nil
		}
		return nil
	})
	if err != nil {
		return err
	}
	if t.stack = t.stacks.Stack(&in, nil); t.stack.Cut == recorder.CutStackCopy {
		_ = t.process.Stop(t.tid, func(s *target.Stopped) error {
			regs, _ := s.Regs()
			t.stack = t.stacks.Stack(&stacks.Input{TID: t.tid, Snapshot: unwind.Snapshot{Regs: regs, Live: t.process, Stopped: true}}, nil)
			return nil
		})
	}
	return nil
}

func (t *reading) copyStack(sp uint64) []unwind.Range {
	i := slices.IndexFunc(t.mappings, func(m target.Mapping) bool { return m.Contains(sp) })
	if i < 0 {
		return nil
	}
	start := max(sp-redZone, t.mappings[i].Start)
	data := make([]byte, min(t.mappings[i].End-start, maxCopy))
	n, _ := t.process.ReadMemory(data, start)
	return []unwind.Range{{Addr: start, Data: data[:n]}}
}

func (t *reading) readPythonAlone() {
	if interpreter := t.stacks.Python(); interpreter != nil {
		if raw, err := interpreter.ReadFrames(t.tid, nil); err == nil {
			t.stack.Frames, _ = interpreter.Interleave(nil, nil, raw, nil)
		}
	}
}
