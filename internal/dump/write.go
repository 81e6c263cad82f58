//go:build unix

package dump

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"

	"golang.org/x/sync/errgroup"

	"xtop/internal/format"
	"xtop/internal/stacks"
	"xtop/internal/target"
	"xtop/recorder"
)

// workers is how many threads are read at once, so that a few that will not stop do not add up.
const workers = 8

// Write prints the stack of every thread of the job. It fails only if the job's root cannot be read.
func Write(ctx context.Context, w io.Writer, job *target.Job, o Options) error {
	if err := job.Root.CanStop(); err != nil && !errors.Is(err, target.ErrTraced) {
		return err
	}
	resolver := stacks.NewResolver()
	defer resolver.Close()

	var r report
	var readings []*reading
	var pool errgroup.Group
	pool.SetLimit(workers)
	for _, p := range job.Processes() {
		info, err := p.Info()
		if err != nil {
			continue
		}
		source := newSource(p, resolver)
		r.Processes = append(r.Processes, describe(info, source))
		tids, _ := p.Threads()
		for _, tid := range tids {
			t := &reading{source: source, tid: tid}
			readings = append(readings, t)
			pool.Go(func() error {
				if ctx.Err() == nil {
					t.read()
				}
				return ctx.Err()
			})
		}
	}
	if err := pool.Wait(); err != nil {
		return err
	}

	// Names come after all the stacks, which are then as near to one instant as they can be.
	readings = slices.DeleteFunc(readings, func(t *reading) bool { return t.gone })
	if len(readings) == 0 {
		return fmt.Errorf("pid %d: %w", job.Root.PID, target.ErrGone)
	}
	singles := make([]group, len(readings))
	for i, t := range readings {
		pool.Go(func() error {
			singles[i] = t.group(o.Interpreter)
			return nil
		})
	}
	_ = pool.Wait()
	r.Groups = merge(singles)
	return r.write(w, o.JSON)
}

func describe(info target.Info, s *source) process {
	p := process{PID: info.PID, PPID: info.PPID, Name: format.Text(info.Name), Command: []string{}}
	if info.Rank != recorder.NoRank {
		p.Rank = &info.Rank
	}
	for _, word := range info.Command {
		p.Command = append(p.Command, format.Text(word))
	}
	var err error
	if p.Python, err = s.stacks.PythonStatus(); err != nil {
		p.Note = format.Text(err.Error())
	}
	return p
}

var (
	stateNames = map[byte]string{'R': "running", 'S': "sleeping", 'D': "uninterruptible", 'T': "stopped", 't': "stopped by a tracer"}
	kindNames  = map[recorder.FrameKind]string{
		recorder.FrameNative: "native", recorder.FramePython: "python", recorder.FrameKernel: "kernel", recorder.FrameMarker: "marker",
	}
)

func (t *reading) group(interpreter bool) group {
	s := stack{State: stateNames[t.stat.State], WaitChannel: format.Text(t.waitChannel), Frames: []frame{}, Note: format.Text(t.note)}
	if s.State == "" {
		s.State = "in state " + format.Text(string(rune(t.stat.State)))
	}
	if t.stack.Cut != recorder.Complete {
		s.Cut = t.stack.Cut.String()
	}
	for _, name := range t.kernel {
		s.Frames = append(s.Frames, frame{Kind: kindNames[recorder.FrameKernel], Name: format.Text(name), Module: "kernel"})
	}
	// With no Python frame to stand for them, the interpreter's own are all there is to see.
	fold := !interpreter && slices.ContainsFunc(t.stack.Frames, func(f recorder.Frame) bool {
		return f.Module == nil && f.Symbol.Kind == recorder.FramePython
	})
	for _, f := range t.stack.Frames {
		if !fold || !f.Interpreter {
			s.Frames = append(s.Frames, nameFrame(f))
		}
	}
	return group{Threads: []thread{{PID: t.process.PID, TID: t.tid, Name: format.Text(t.stat.Name)}}, stack: s}
}

func nameFrame(f recorder.Frame) frame {
	if f.Module == nil {
		return frame{Kind: kindNames[f.Symbol.Kind], Name: format.Text(f.Symbol.Name), File: format.Text(f.Symbol.File), Line: f.Symbol.Line}
	}
	name := f.Module.Symbols.Function(f.Addr).Name
	return frame{Kind: kindNames[f.Module.Kind], Name: format.Text(name), Module: format.Text(path.Base(f.Module.Path))}
}
