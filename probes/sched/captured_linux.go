package sched

import (
	"slices"
	"unsafe"

	"xtop/internal/unwind"
	"xtop/probes/internal/capture"
	"xtop/probes/internal/collect"
	"xtop/recorder"
)

// An openWait is a wait whose end has not been heard of.
type openWait struct {
	place
	since         recorder.Time
	emitted       recorder.Time // pieces up to here have been
	read          recorder.Time // when its stack had been read from outside; 0 if the kernel took it
	waker, holder recorder.Actor
	traits        traits
	woken         bool
	byNamesake    bool // a thread of its own name preempted it
}

// A kernelFunction is what its name says of an address in the kernel.
type kernelFunction struct {
	clue      clue
	traits    traits
	scheduler bool
}

// An interpreter makes sense of what the kernel's programs send.
type interpreter struct {
	collector *collect.Collector
	trimmer   capture.Trimmer
	functions map[uint64]kernelFunction
	holders   holders
}

func (in *interpreter) function(addr uint64) kernelFunction {
	f, known := in.functions[addr]
	if !known {
		name := capture.KernelName(addr)
		f = kernelFunction{clue: clueOf(name), traits: traitsOf(name), scheduler: hasAnyPrefix(name, "schedule", "__schedule", "do_nanosleep")}
		in.functions[addr] = f
	}
	return f
}

func noteOf(c *capture.Capture) (note began) {
	capture.Decode(unsafe.Slice((*byte)(unsafe.Pointer(&c.Note)), unsafe.Sizeof(c.Note)), &note)
	return note
}

// begin makes the stack of a thread that has left the CPU.
func (in *interpreter) begin(c *capture.Capture, note *began) *openWait {
	regs := &c.Input.Snapshot.Regs
	w := &openWait{since: note.Wait.Since, emitted: note.Wait.Since}
	w.call = call{int(note.Wait.Woke), [2]uint64{regs.R[unwind.First], regs.R[unwind.Second]}}

	kernel, best := in.trimmer.Trim(c.Input.Kernel), noClue
	for _, addr := range kernel {
		best = min(best, in.function(addr).clue)
	}
	// Every wait ends in these, and /proc leaves them out too.
	for len(kernel) > 1 && in.function(kernel[0]).scheduler {
		kernel = kernel[1:]
	}
	switch {
	case note.Wait.Preempted != 0 && w.call.number < 0 && best == noClue && regs.PC != 0:
		kernel = nil // only the interrupt that took the CPU from the program
	case len(kernel) > 0:
		kernel[0]-- // it was a return address, and is now the leaf
	}
	c.Input.Kernel = kernel
	w.stack = in.collector.Stack(c.Process, &c.Input)
	w.stack.Frames = slices.Clone(w.stack.Frames)
	if note.Wait.Preempted != 0 {
		if w.holder = note.Holder.actor(); c.Process.Target != nil && w.holder.TID != 0 {
			own, _ := c.Process.Target.Stat(c.Input.TID)
			w.byNamesake = own.Name == w.holder.Name
		}
		return w
	}
	w.reason = reasonOf(best, w.call, w.stack.Frames)
	in.holders.explain(&w.place, c.Process.Target, c.Process.Stacks, c.Input.TID, note.Holder.TID)
	return w
}

func (in *interpreter) wake(w *openWait, r *woken) {
	w.woken, w.waker = true, r.Waker.actor()
	for _, addr := range r.Kernel[:min(int(r.KernelFrames), len(r.Kernel))] {
		w.traits |= in.function(addr).traits
	}
}

// piece returns the part of a wait from what was emitted up to end. state is the kernel's record of it.
func (w *openWait) piece(id identity, state kernelWait, end recorder.Time) recorder.Wait {
	woke := end
	if state.State != stateBlocked {
		woke = min(max(state.Woke, w.emitted), end)
	}
	piece := recorder.Wait{
		Time: w.emitted, PID: int(id.PID), TID: int(id.TID), Blocked: woke.Sub(w.emitted), Runnable: end.Sub(woke),
		Reason: w.reason, Throttled: state.Throttled != 0, Holder: w.holder, Stack: w.stack,
	}
	if w.woken && piece.Blocked > 0 {
		piece.Reason, piece.Waker = w.traits.wake(w.reason, w.waker)
	}
	if piece.Reason == recorder.WaitGIL && (w.owner.TID != 0 || piece.Waker.TID == 0) {
		piece.Waker = w.owner
	}
	w.emitted = end
	return piece
}

// last returns the piece with which a wait ends.
func (w *openWait) last(e *ended) recorder.Wait {
	if e.Time < w.read { // it was another wait that was read
		w.place = place{}
	}
	// A helper that it has just woken runs briefly, and leaves the core to whoever else wants it. If it does not, it is the last holder too.
	if w.holder == (recorder.Actor{}) || w.byNamesake && e.Holder.TID != 0 {
		w.holder = e.Holder.actor()
	}
	return w.piece(e.ID, e.Wait, max(e.Time, w.emitted))
}
