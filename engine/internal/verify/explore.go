package verify

import (
	"errors"
	"fmt"
	"slices"

	"xtop/engine/internal/insn"
)

// The limits on verifying one program.
const (
	maxSteps = 1_000_000
	maxHeld  = 4 << 20   // cells in memory
	maxWork  = 256 << 20 // cells copied or compared

	checkpointsKept = 32 // for each instruction
	loopStride      = 64 // steps between the checkpoints of a loop that never branches
)

var errTooComplex = errors.New("the program is too complex to verify: bound its loops by small constants, or use bpf_loop")

// A search goes depth first through the paths from one state to the exit of its function.
//
// A checkpoint goes on the same stack as the paths that wait, so when it comes off, every path from it has been
// followed to an exit and its needs are final. Only then may it stand for other states. That is also why a verified
// program ends: no path is ever excused by its own beginning.
type search struct {
	*verifier
	depth    int
	onExit   func(*state) error
	todo     []task
	open     map[int][]*state // the checkpoints of the current path, by instruction
	finished map[int][]*state // most recently useful last
}

type task struct {
	*state
	isCheckpoint bool
}

func (v *verifier) explore(start *state, onExit func(*state) error) error {
	defer func(held int) { v.held = held }(v.held)
	x := &search{verifier: v, depth: start.depth(), onExit: onExit, open: map[int][]*state{}, finished: map[int][]*state{}}
	for x.push(task{state: start}); len(x.todo) > 0; {
		next := x.todo[len(x.todo)-1]
		x.todo = x.todo[:len(x.todo)-1]
		if next.isCheckpoint {
			x.finish(next.state)
			continue
		}
		v.held -= next.size()
		if err := x.follow(next.state); err != nil {
			return v.refuse(next.at, err)
		}
	}
	return nil
}

func (x *search) push(t task) {
	x.todo = append(x.todo, t)
	x.held += t.size()
	x.work += t.size()
}

func (x *search) finish(checkpoint *state) {
	at := checkpoint.at
	x.open[at] = x.open[at][:len(x.open[at])-1]
	if kept := x.finished[at]; len(kept) == checkpointsKept {
		x.held -= kept[0].size()
		x.finished[at] = slices.Delete(kept, 0, 1)
	}
	x.finished[at] = append(x.finished[at], checkpoint)
}

// follow advances s until its path ends. After an error, s is at the instruction to blame.
func (x *search) follow(s *state) error {
	for straight := loopStride; ; straight++ {
		if x.facts.Steps++; x.facts.Steps > x.stepLimit || x.held > maxHeld || x.work > maxWork {
			return errTooComplex
		}
		if x.joins[s.at] && x.alreadyVerified(s) {
			return nil
		}
		if x.joins[s.at] && (straight >= loopStride || len(x.open[s.at]) == 0) {
			if err := x.checkpoint(s); err != nil {
				return err
			}
			straight = 0
		}
		x.facts.Reached[s.at] = true
		if err := x.charge(1); err != nil {
			return err
		}
		if err := x.Unresolved[s.at]; err != nil {
			return err
		}
		if x.Code[s.at].Op == insn.Exit && s.depth() == x.depth {
			return x.onExit(s)
		}
		fork, err := x.step(s)
		if err != nil {
			return err
		}
		if fork != nil {
			x.push(task{state: fork})
			straight = loopStride
		}
	}
}

// charge adds to the bound on a run's work. No run takes a step of the search twice, but for those of callbacks and
// global functions, so the sum over all paths bounds the longest.
func (v *verifier) charge(instructions int) error {
	if v.profile.MaxWork == 0 {
		return nil
	}
	if v.facts.Work += instructions; v.facts.Work > v.profile.MaxWork {
		return fmt.Errorf("one run may take more than %d instructions: give its loops smaller limits", v.profile.MaxWork)
	}
	return nil
}

func (x *search) alreadyVerified(s *state) bool {
	kept := x.finished[s.at]
	for i, old := range slices.Backward(kept) {
		x.work += s.size()
		if covers(old, s) {
			inheritNeeds(old, s)
			copy(kept[i:], kept[i+1:])
			kept[len(kept)-1] = old
			return true
		}
	}
	return false
}

func (x *search) checkpoint(s *state) error {
	if open := x.open[s.at]; len(open) > 0 && repeats(open[len(open)-1], s) {
		return errors.New("this loop may never end: nothing that is known changes from one round to the next")
	}
	for c := range s.written() {
		c.origin = &origin{from: [2]*origin{c.origin}}
	}
	saved := s.clone()
	x.open[s.at] = append(x.open[s.at], saved)
	x.push(task{saved, true})
	return nil
}
