package unwind

import (
	"slices"
	"strings"

	"golang.org/x/arch/x86/x86asm"

	"xtop/internal/unwind/internal/cfi"
	"xtop/internal/unwind/internal/hotspot"
	"xtop/recorder"
)

// Instructions that are followed in generated code.
const (
	maxEpilogue = 4
	maxEdge     = 12 // from a running instruction to the making of its frame, or to its return
	maxPrologue = 48
)

// NewGeneratedTable returns the table of code that has no file, at the addresses of m.
func NewGeneratedTable(m Memory) *Table { return newTable(m) }

// NewJVMTable is NewGeneratedTable for a process whose libjvm.so has the symbols that lookup gives, or 0 for none.
// Its compiled methods need no frame pointers.
func NewJVMTable(m Memory, lookup func(symbol string) uint64) *Table {
	t := NewGeneratedTable(m)
	t.jvm = hotspot.Open(t.read, lookup)
	return t
}

// Forget drops the rules that the table has read, for a runtime puts new code in the place of old.
func (t *Table) Forget() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.cacheMu.Lock()
	defer t.cacheMu.Unlock()
	clear(t.recent)
	t.older = nil
	t.id.Store(tables.Add(1))
}

func (t *Table) generatedRule(addr uint64, returned bool) rule {
	r, described := t.jvmRule(addr, returned)
	switch {
	case described:
	case returned:
		// Compilers at run time keep frame pointers, but trampolines, such as those of "python -X perf", just call and return.
		r, _ = (&follower{read: t.read, budget: maxEpilogue}).fromEpilogue(addr, true)
	default:
		r, _ = edgeRule(t.read, addr)
	}
	r.flags |= afterCall // the code may have been replaced since, so it is not held against the address
	return r
}

// edgeRule is the rule of an instruction at the very start or end of a function, where the frame pointer is the caller's.
func edgeRule(read cfi.Reader, addr uint64) (r rule, ok bool) {
	f := &follower{read: read, budget: maxEdge}
	f.follow(path{pc: addr, base: regSP}, func(p *path, inst x86asm.Inst) bool {
		switch {
		case p.lost || p.base != regSP || inst.Op == x86asm.CALL:
		case inst.Op == x86asm.RET:
			r, ok = inferredRule(regSP, p.offset+wordSize, &p.popped, p.offset+wordSize)
		case inst.Op == x86asm.MOV && inst.Args[0] == x86asm.RBP && inst.Args[1] == x86asm.RSP:
			r, ok = inferredRule(regSP, p.offset+2*wordSize, &p.popped, p.offset+2*wordSize)
		default:
			return false
		}
		return true
	})
	return r, ok
}

// framelessStubs start the names of the JVM's stubs that only pass a call on.
var framelessStubs = []string{"vtable chunks", "I2C/C2I", "MethodHandles adapters", "InlineCacheBuffer"}

func (t *Table) jvmRule(addr uint64, returned bool) (r rule, ok bool) {
	if t.jvm == nil {
		return r, false
	}
	blob, ok := t.jvm.Find(addr)
	switch {
	case !ok:
		return r, false
	case blob.Name == "Interpreter":
		return rule{kind: ruleJVMInterpreter}, true
	case blob.FrameSize == 0:
		r = frameOf(regSP, wordSize)
		r.flags = inferred
		return r, !returned && slices.ContainsFunc(framelessStubs, func(name string) bool { return strings.HasPrefix(blob.Name, name) })
	case !returned && addr < blob.Built:
		return prologueRule(t.read, addr, blob), true
	case !returned:
		if r, ok := epilogueRule(t.read, addr); ok {
			return r, true
		}
	}
	r = frameOf(regSP, blob.FrameSize)
	r.save(regFP, -2*wordSize)
	return r, true
}

// epilogueRule is edgeRule for a method with a frame of fixed size, in which the frame pointer may be any register.
func epilogueRule(read cfi.Reader, addr uint64) (r rule, ok bool) {
	(&follower{read: read, budget: maxEdge}).follow(path{pc: addr, base: regSP}, func(p *path, inst x86asm.Inst) bool {
		if inst.Op == x86asm.RET && !p.lost && p.base == regSP {
			r, ok = inferredRule(regSP, p.offset+wordSize, &p.popped, p.offset+wordSize)
		}
		return inst.Op == x86asm.RET || inst.Op == x86asm.CALL
	})
	return r, ok
}

// prologueRule takes from the whole frame what is still to be built of it.
func prologueRule(read cfi.Reader, addr uint64, blob hotspot.Blob) rule {
	r, saved := frameOf(regSP, wordSize), true
	(&follower{read: read, budget: maxPrologue}).follow(path{pc: addr, base: regSP}, func(p *path, inst x86asm.Inst) bool {
		if _, stores := inst.Args[0].(x86asm.Mem); stores && inst.Args[1] == x86asm.RBP && p.pc < blob.Built {
			saved = false
		}
		if size := int64(blob.FrameSize) + p.offset; p.pc == blob.Built && !p.lost && size > wordSize {
			if r = frameOf(regSP, int32(size)); saved && !p.pushed[regFP].used {
				r.save(regFP, -2*wordSize)
			}
		}
		return p.pc == blob.Built
	})
	r.flags = inferred
	return r
}

// leaveJVMInterpreter steps from an interpreted method. The way into one moves the stack pointer, and keeps the
// caller's just below the frame pointer.
func (w *Walker) leaveJVMInterpreter(r *rule) recorder.Cut {
	const maxArguments = 1 << 20
	callers, _ := w.memory.Word(w.regs[regFP] - wordSize)
	cut := w.stepFramePointer(r)
	if cut == recorder.Complete && callers-w.regs[regSP] < maxArguments && callers%wordSize == 0 {
		w.regs[regSP] = callers
	}
	return cut
}
