package stacks

import (
	"encoding/binary"

	"xtop/internal/target"
	"xtop/internal/unwind"
	"xtop/recorder"
)

const framePointer, stackPointer = 6, 7 // in unwind.Regs, on x86-64

// waitingInput has only the two registers that the kernel shows. Code built without frame pointers needs no more.
func (p *Process) waitingInput(tid int, b target.Blocked) Input {
	in := Input{TID: tid, Snapshot: unwind.Snapshot{Live: p.handle.Load(), Stopped: true}}
	in.Snapshot.Regs.PC, in.Snapshot.Regs.R[stackPointer] = b.PC, b.SP
	return in
}

// Waiting reads the stack of a thread that waits in the kernel, where it lies. p must come from Resolver.Process. The
// caller checks that the thread lay still meanwhile.
func (p *Process) Waiting(tid int, b target.Blocked) recorder.Stack {
	in := p.waitingInput(tid, b)
	return p.Stack(&in, nil)
}

// Search is Waiting for code that needs its frame pointer. It tries, innermost first, the words of the stack that link
// to a frame further up, and keeps the first that leads to a root.
func (p *Process) Search(tid int, b target.Blocked) (recorder.Stack, bool) {
	const searched, maxTries, maxFrame = 16 << 10, 64, 1 << 20
	words := make([]byte, searched)
	n, _ := p.handle.Load().ReadMemory(words, b.SP)
	for at, tries := 0, 0; at+16 <= n && tries < maxTries; at += 8 {
		addr, link, caller := b.SP+uint64(at), binary.LittleEndian.Uint64(words[at:]), binary.LittleEndian.Uint64(words[at+8:])
		if addr%16 != 0 || link-addr-1 >= maxFrame || p.current().at(caller) == nil {
			continue
		}
		tries++
		in := p.waitingInput(tid, b)
		in.Snapshot.Regs.R[framePointer] = addr
		if stack := p.Stack(&in, nil); stack.Rooted() {
			return stack, true
		}
	}
	return recorder.Stack{}, false
}
