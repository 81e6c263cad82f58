//go:build unix

package stacks

import (
	"slices"

	"xtop/internal/target"
	"xtop/internal/unwind"
	"xtop/recorder"
)

// Stopped stops a thread to copy its stack. A second stop serves one that spans several stacks, as in Go. p must come
// from Resolver.Process.
func (p *Process) Stopped(tid int) (recorder.Stack, error) {
	t := p.handle.Load()
	p.refreshIfDue()
	in := Input{TID: tid, Snapshot: unwind.Snapshot{Live: t}}
	interpreter := p.Python()
	if target.ReadsStop {
		return p.unwindStopped(t, tid)
	}
	if interpreter != nil {
		interpreter.ThreadState(tid) // finds it now rather than during the stop
	}
	err := t.Stop(tid, func(s *target.Stopped) (err error) {
		if in.Snapshot.Regs, err = s.Regs(); err != nil {
			return err
		}
		in.Snapshot.Ranges = p.copyStack(t, in.Snapshot.Regs.R[unwind.SP])
		if interpreter != nil {
			in.Python, err = interpreter.ReadFrames(tid, nil)
			in.PythonCaptured = err == nil
		}
		return nil
	})
	if err != nil {
		return recorder.Stack{}, err
	}
	stack := p.Stack(&in, nil)
	if stack.Cut == recorder.CutStackCopy {
		if whole, err := p.unwindStopped(t, tid); err == nil {
			stack = whole
		}
	}
	return stack, nil
}

func (p *Process) unwindStopped(t *target.Process, tid int) (stack recorder.Stack, err error) {
	err = t.Stop(tid, func(s *target.Stopped) error {
		regs, err := s.Regs()
		if err == nil {
			stack = p.Waiting(tid, regs)
		}
		return err
	})
	return stack, err
}

func (p *Process) copyStack(t *target.Process, sp uint64) []unwind.Range {
	const maxCopy, redZone = 512 << 10, 128
	mappings := p.current().mappings
	i := slices.IndexFunc(mappings, func(m target.Mapping) bool { return m.Contains(sp) })
	if i < 0 {
		return nil
	}
	start := max(sp-redZone, mappings[i].Start)
	data := make([]byte, min(mappings[i].End-start, maxCopy))
	n, _ := t.ReadMemory(data, start)
	return []unwind.Range{{Addr: start, Data: data[:n]}}
}
