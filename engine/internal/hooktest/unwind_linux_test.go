package hooktest

import (
	"slices"
	"testing"
	"time"

	"xtop/engine"
	"xtop/internal/stacks"
	"xtop/internal/target"
	"xtop/internal/unwind"
	"xtop/recorder"
)

// eachStep single-steps the busy thread of a process, and gives its stack at every instruction.
func eachStep(t *testing.T, pid, steps int, each func(stack recorder.Stack, labels []string)) {
	p := must(target.Open(pid))
	resolver := stacks.NewResolver()
	defer resolver.Close()
	for steps > 0 {
		for _, tid := range must(p.Threads()) {
			if b, _ := p.Blocked(tid); b.PC != 0 {
				continue
			}
			_ = p.Stop(tid, func(s *target.Stopped) error {
				for left := 500; left > 0 && !s.Signalled; left, steps = left-1, steps-1 {
					in := stacks.Input{TID: tid, Snapshot: unwind.Snapshot{Regs: must(s.Regs()), Live: p, Stopped: true}}
					stack := resolver.Process(p).Stack(&in, nil)
					var labels []string
					for _, f := range stack.Frames {
						if f.Symbol != nil {
							labels = append(labels, f.Symbol.Name)
						}
					}
					each(stack, labels)
					if !step(t, p, s) {
						break
					}
				}
				return nil
			})
		}
	}
}

func TestStacksReachTheRootFromInsideHooks(t *testing.T) {
	t.Parallel()
	s := start(t, "glibc")
	r := attach(t, s.PID)
	r.hook(t, slices.Concat(r.around("work", 0), r.around("tail", 2), r.around("recurse", 4), []engine.Hook{r.at("time_call", engine.Entry, "blend", 6)})...)
	s.do("spin", 1)
	s.expectRunning()
	seen, cut := map[string]int{}, 0
	eachStep(t, s.PID, 3000, func(stack recorder.Stack, labels []string) {
		if stack.Cut != recorder.Complete {
			cut++
			t.Logf("cut (%v) in %v at %v", stack.Cut, labels, stack.Frames[0])
		}
		if len(labels) > 0 {
			seen[labels[0]]++
		}
	})
	if cut > 0 || seen["[xtop hook]"] == 0 || seen["[xtop trampoline]"] == 0 {
		t.Errorf("%d stacks are cut; the leaves were in %v", cut, seen)
	}
}

func TestStacksFromHooksOutliveTheirProcess(t *testing.T) {
	t.Parallel()
	s := start(t, "glibc")
	r := attach(t, s.PID)
	r.hook(t, slices.Concat(r.around("work", 0), r.around("tail", 2), r.around("recurse", 4))...)
	s.do("spin", 1)
	s.expectRunning()
	p, resolver := must(target.Open(s.PID)), stacks.NewResolver()
	defer resolver.Close()
	process := resolver.Process(p)
	process.Preload()
	spinner := slices.DeleteFunc(must(p.Threads()), func(tid int) bool { return tid == s.PID })[0]
	taken := map[uint64]stacks.Input{}
	for len(taken) < 30 {
		_ = p.Stop(spinner, func(s *target.Stopped) error {
			regs, stack := must(s.Regs()), make([]byte, 16<<10)
			n, _ := p.ReadMemory(stack, regs.R[unwind.SP]-128)
			ranges := []unwind.Range{{Addr: regs.R[unwind.SP] - 128, Data: stack[:n]}}
			taken[regs.PC] = stacks.Input{TID: spinner, Snapshot: unwind.Snapshot{Regs: regs, Ranges: ranges}}
			return nil
		})
		time.Sleep(100 * time.Microsecond)
	}
	kill(s.PID)
	inHooks := 0
	for _, in := range taken {
		stack := process.Stack(&in, nil)
		if stack.Cut != recorder.Complete {
			t.Fatalf("cut (%v) after %v", stack.Cut, stack.Frames)
		}
		if leaf := stack.Frames[0].Symbol; leaf != nil && leaf.Name == "[xtop hook]" {
			inHooks++
		}
	}
	if inHooks == 0 {
		t.Error("no stack was taken inside a hook")
	}
}
