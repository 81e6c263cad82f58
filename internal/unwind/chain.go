package unwind

// A plain perf event copies one stack, but the kernel also follows the frame pointers at that instant, wherever they
// lead. That is right for Go, whose functions all keep one while they call, so it stands in for a goroutine's stack
// while the thread is on another.

// followChain appends the callers of a Go frame that lies beyond the copy, if the chain has them all up to a root.
func (w *Walker) followChain(frames []Frame, r *rule) ([]Frame, bool) {
	fp := w.regs[regFP]
	if !w.keepsChain(r) {
		return frames, false
	}
	if _, copied := w.memory.copied(fp + wordSize); copied {
		return frames, false
	}
	chain, known := w.chainFrom(fp), len(frames)
	w.chain = nil
	regs, returned := w.regs, w.returned
	defer func() { w.regs, w.returned = regs, returned }()
	for w.returned = true; len(chain) > 0; chain = chain[1:] {
		w.regs[regPC] = Unsigned(chain[0])
		pc := w.regs[regPC] - 1
		r, _ := w.rule(pc)
		if r.has(planted) {
			pc++
		}
		if !r.has(golang) || !r.has(afterCall|planted) || r.has(interrupter) {
			break
		}
		if frames = append(frames, Frame{PC: pc, SP: fp, CFA: fp}); r.kind == ruleRoot {
			frames[known-1].CFA = fp
			return frames, true
		}
		if !r.saves(regFP) {
			break
		}
	}
	return frames[:known], false
}
