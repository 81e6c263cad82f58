//go:build unix

package stacks

import (
	"cmp"
	"encoding/binary"
	"slices"

	"xtop/internal/target"
	"xtop/internal/unwind"
	"xtop/recorder"
)

// RegsOf returns the two registers that the kernel shows of a waiting thread. Code built without frame pointers needs no more.
func RegsOf(b target.Blocked) (regs unwind.Regs) {
	regs.PC, regs.R[unwind.SP] = b.PC, b.SP
	return regs
}

// Waiting reads the stack of a thread that waits in the kernel, where it lies. p must come from Resolver.Process. The
// caller checks that the thread lay still meanwhile.
func (p *Process) Waiting(tid int, regs unwind.Regs) recorder.Stack {
	return p.Stack(&Input{TID: tid, Snapshot: unwind.Snapshot{Regs: regs, Live: p.handle.Load(), Stopped: true}}, nil)
}

// A guess is a place on the stack at which a frame pointer may point: a saved one, then a return address.
type guess struct {
	addr  uint64
	doubt int
}

// Search is Waiting for a stack that was cut for want of the frame pointer. It tries the places that look like a frame,
// the likeliest and innermost first, and keeps the first that leads to a root.
func (p *Process) Search(tid int, regs unwind.Regs, cut recorder.Stack) (recorder.Stack, bool) {
	const maxTries = 64
	for _, linked := range unwind.GuessLink(p.handle.Load(), regs) {
		if stack := p.Waiting(tid, linked); stack.Rooted() {
			return stack, true
		}
	}
	guesses := p.guesses(regs.R[unwind.SP], outermostFunction(cut))
	slices.SortStableFunc(guesses, func(a, b guess) int { return cmp.Compare(a.doubt, b.doubt) })
	for _, g := range guesses[:min(len(guesses), maxTries)] {
		regs.R[unwind.FP] = g.addr
		if stack := p.Waiting(tid, regs); stack.Rooted() {
			return stack, true
		}
	}
	return recorder.Stack{}, false
}

func outermostFunction(s recorder.Stack) string {
	for _, f := range slices.Backward(s.Frames) {
		if f.Module != nil {
			return f.Module.Symbols.Function(f.Addr).Name
		}
	}
	return ""
}

// guesses ranks the frames above sp. Earlier calls have left frames in the function's uninitialised variables, so the
// best sign is a call of that very function. A link to a frame further up is a weaker one.
func (p *Process) guesses(sp uint64, function string) (found []guess) {
	const searched, maxFrame, maxGuesses = 64 << 10, 1 << 20, 512
	words := make([]byte, searched)
	n, _ := p.handle.Load().ReadMemory(words, sp)
	for at := 0; at+16 <= n && len(found) < maxGuesses; at += 8 {
		addr, link, caller := sp+uint64(at), binary.LittleEndian.Uint64(words[at:]), unwind.Unsigned(binary.LittleEndian.Uint64(words[at+8:]))
		if addr%16 != 0 || p.current().at(caller) == nil {
			continue
		}
		callee, linked := p.directCallee(caller), link-addr-1 < maxFrame
		switch {
		case callee != "" && callee == function:
			found = append(found, guess{addr, 0})
		case linked:
			found = append(found, guess{addr, 1})
		case callee == "":
			found = append(found, guess{addr, 1 + len(found)})
		}
	}
	return found
}

// directCallee names the function that the instruction before a return address calls, unless that is through a pointer.
func (p *Process) directCallee(returnAddr uint64) string {
	callee, direct := unwind.CalleeBefore(p.handle.Load(), returnAddr)
	if !direct {
		return ""
	}
	if r := p.current().loadedAt(callee); r != nil && r.module != nil {
		return r.module.Symbols.Function(callee - r.Bias).Name
	}
	return ""
}
