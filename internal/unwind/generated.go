package unwind

import (
	"slices"
	"strings"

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
	if returned && !described {
		r, described = freeBSDSignalRule(t.read, addr)
	}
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
		r = frameOf(regSP, callPush)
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
	r.saveReturn(-wordSize)
	return r, true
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
