//go:build unix

package dump

import (
	"errors"

	"xtop/internal/fault"
	"xtop/internal/stacks"
	"xtop/internal/target"
	"xtop/recorder"
)

// A source is a process whose threads are being read.
type source struct {
	process *target.Process
	stacks  *stacks.Process
}

func newSource(p *target.Process, resolver *stacks.Resolver) *source {
	return &source{process: p, stacks: resolver.Process(p)}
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
	blocked, inTransfer := t.readWaiting()
	if len(t.stack.Frames) > 0 && t.stack.Rooted() {
		return
	}
	switch {
	case t.stat.State == 'D':
		err = errors.New("it cannot be interrupted")
	case inTransfer:
		err = errors.New("that could cut its transfer short")
	default:
		var stack recorder.Stack
		if stack, err = t.stacks.Stopped(t.tid); err == nil {
			t.stack = stack
		}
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

func (t *reading) readPythonAlone() {
	if interpreter := t.stacks.Python(); interpreter != nil {
		if raw, err := interpreter.ReadFrames(t.tid, nil); err == nil {
			t.stack.Frames, _ = interpreter.Interleave(nil, nil, raw, nil)
		}
	}
}
