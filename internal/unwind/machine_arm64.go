package unwind

import (
	"debug/elf"
	"encoding/binary"
	"runtime"

	"xtop/internal/a64"
	"xtop/internal/unwind/internal/cfi"
	"xtop/recorder"
)

// The files named arm64 hold what is particular to it. Code of other machines has no rules.
//
// A call leaves its return address in the link register, and a function that calls others stores it anywhere in its
// frame. A flat rule lists that place among its saved registers, as regPC's. Without one the address is still in the
// link register, which is known only where the thread was interrupted.

const (
	machine  = elf.EM_AARCH64
	wordSize = 8
	callPush = 0 // what a call puts on the stack
	maxSaved = 12
)

type wordOffset = int16

// DWARF's register numbers.
const (
	regResult     = 0
	regFirst      = 0
	regSecond     = 1
	regFirstSaved = 19
	regG          = 28 // Go's current goroutine
	regFP         = 29
	regLink       = 30
	regSP         = 31
	regPC         = 32
)

// A signal handler returns to its trampoline with the stack pointer at a siginfo and a ucontext, whose saved registers
// start contextOffset bytes in.
const contextOffset, maskOffset, contextSize = 312, 168, contextOffset + (regPC+1)*wordSize

// KernelWords is the size of the kernel's struct pt_regs.
const KernelWords = 34

// A hit starts with it too: its size there, and what its words hold.
const hitWords, kernelPC, kernelSP = 35, regPC, regSP

var (
	contextRegs = func() (all [regPC + 1]uint8) {
		for i := range all {
			all[i] = uint8(i)
		}
		return all
	}()
	hitRegs = contextRegs[:regSP]
)

// Unsigned returns a return address without the signature that arm64 may give it.
func Unsigned(addr uint64) uint64 {
	if runtime.GOOS == "darwin" {
		return addr & (1<<47 - 1)
	}
	return addr & (1<<48 - 1)
}

// linkage is what a walk knows besides its registers.
type linkage struct {
	// resumed is the stack pointer of a frame whose link register is known though it has made a call.
	resumed uint64
	// guessedSP is the stack pointer that a frame record has led to, which is only a lower bound.
	guessedSP uint64
}

// saveReturn notes that the return address lies at an offset from the CFA, and reports whether the rule can hold that.
func (r *rule) saveReturn(offset int64) bool { return r.save(regPC, offset) }

func (r *rule) returnsByLink() bool {
	return r.kind == ruleOffsets && !r.saves(regPC) || r.kind == ruleCloned
}

// keptReturn returns the return address of a frame that has it in a register.
func (w *Walker) keptReturn(reg uint8) (uint64, recorder.Cut) {
	if reg == regLink && (w.returned && w.resumed != w.regs[regSP] || w.regs[reg] == 0) {
		return 0, recorder.CutNoUnwindInfo
	}
	return Unsigned(w.regs[reg]), recorder.Complete
}

func (w *Walker) stepOffsets(r *rule, cfa uint64) recorder.Cut {
	saved := r.saved[:r.count]
	if w.guessedSP == w.regs[regSP] && r.cfaReg == regSP {
		for _, s := range saved {
			if s.reg == regFP {
				cfa = w.regs[regFP] - uint64(s.words)*wordSize
			}
		}
	}
	caller, cut := w.keptReturn(regLink)
	for _, s := range saved {
		addr := cfa + uint64(s.words)*wordSize
		if s.reg != regPC {
			w.restore(&w.regs[s.reg], addr)
			continue
		}
		word, ok := w.memory.Word(addr)
		if !ok {
			return recorder.CutStackCopy
		}
		caller, cut = Unsigned(word), recorder.Complete
		w.memory.noteReturn(addr, caller)
	}
	w.regs[regSP], w.regs[regPC], w.resumed = cfa, caller, 0
	return cut
}

// restore loads a saved register. Go keeps the frame pointer just below the stack pointer, where a copy may not reach.
func (w *Walker) restore(reg *uint64, addr uint64) {
	if w.regs[regSP]-addr == wordSize && !w.memory.stopped {
		*reg, _ = w.memory.copied(addr)
	} else if value, ok := w.memory.Word(addr); ok {
		*reg = value
	}
}

func (w *Walker) stepFrameRecord(fp uint64) recorder.Cut {
	linked := linkedFrame()
	cut := w.stepOffsets(&linked, fp+2*wordSize)
	w.guessedSP = w.regs[regSP]
	return cut
}

// beforeProgram reports whether the last step has led to the stack that the kernel made: a count, and then pointers
// to arguments above them. musl starts a program by jumps alone, so its outermost frame has no return address.
func (w *Walker) beforeProgram() bool {
	const maxArguments, maxBytes = 1 << 20, 1 << 30
	if w.regs[regPC] != 0 {
		return false
	}
	sp := w.regs[regSP]
	count, _ := w.memory.Word(sp)
	first, _ := w.memory.Word(sp + wordSize)
	return count-1 < maxArguments && first-sp-count*wordSize < maxBytes
}

// leaveSplice undoes what a trampoline does to call a hook. The link register is the second word that it has pushed.
func (w *Walker) leaveSplice(pushed uint64) {
	if pushed > 0 {
		w.restore(&w.regs[regLink], w.regs[regSP]+wordSize)
	}
	w.regs[regSP] += pushed
}

// setNumber is the instruction that puts a system call's number in its register.
func setNumber(number a64.Inst) a64.Inst { return 0xd2800008 | number<<5 }

// at returns the instruction that many after the address.
func (s *surroundings) at(n int) a64.Inst { return a64.At(s[reach+n*a64.Size:]) }

func (s *surroundings) makesCall(n int, number a64.Inst) bool {
	return s.at(n) == setNumber(number) && s.at(n+1) == a64.Syscall
}

// inSignalReturn reports whether the address is in the trampoline that signal handlers return to.
func (s *surroundings) inSignalReturn(returned bool) bool {
	const signalReturn = 139
	return s.makesCall(0, signalReturn) || !returned && (s.makesCall(-1, signalReturn) || s.makesCall(-2, signalReturn))
}

// followsClone reports whether the address is among the few instructions that tell a new thread from its creator.
func (s *surroundings) followsClone() bool {
	const clone, clone3, sameStack = 220, 435, 0x910003e1 // vfork's mov x1, sp
	return (s.makesCall(-2, clone) || s.makesCall(-2, clone3)) && s.at(-3) != sameStack || s.makesCall(-3, clone) && s.at(-4) != sameStack
}

// endsContext knows glibc's makecontext: mov x0, x19; cbnz x0, setcontext.
func (s *surroundings) endsContext() bool {
	n := 0
	if s.at(0).IsLandingPad() || s.at(0) == a64.Nop {
		n++
	}
	return !s.followsCall() && s.at(n) == 0xaa1303e0 && s.at(n+1)&0xfe00001f == 0xb4000000
}

func (s *surroundings) followsCall() bool { return s.at(-1).Calls() }

func (t *Table) undescribed(code *surroundings, addr uint64, returned bool) rule {
	const exit = 93
	// musl's clone calls the thread's function and then exits.
	if inEntryCode(t.read, t.file.Entry, addr) || returned && code.followsCall() && code.makesCall(0, exit) {
		return rule{kind: ruleRoot}
	}
	return inferRule(t.read, addr, returned)
}

// inEntryCode reports whether addr is in the instructions that the kernel starts a program or its loader at. A
// library's entry address means nothing, so the code must look the part.
func inEntryCode(read cfi.Reader, entry, addr uint64) bool {
	const longest, clearFP, passStack = 256, 0xd280001d, 0x910003e0 // mov x29, #0; the loader's mov x0, sp
	if addr-entry >= longest {
		return false
	}
	f := follower{read: read}
	looksRight := false
	for pc := entry; pc < entry+4*a64.Size; pc += a64.Size {
		looksRight = looksRight || f.fetch(pc) == clearFP || f.fetch(pc) == passStack
	}
	for pc := entry; pc < addr && looksRight; pc += a64.Size {
		looksRight = f.fetch(pc).Continues()
	}
	return looksRight
}

// CalleeBefore returns the function that the instruction before a return address calls, unless that is through a pointer.
func CalleeBefore(m Memory, returnAddr uint64) (uint64, bool) {
	return targetAt(readerOf(m), returnAddr-a64.Size, a64.Call)
}

// GuessLink returns what the registers may be in a function without a frame, of which only PC and SP are known. Go and
// GCC put the return address of its caller at the bottom of the stack. The call before that address names the caller,
// and the caller's first call stands for the one that it is in.
func GuessLink(m Memory, regs Regs) (guesses []Regs) {
	f := follower{read: readerOf(m)}
	word := func(addr uint64) uint64 {
		var b [wordSize]byte
		f.read(b[:], addr)
		return Unsigned(binary.LittleEndian.Uint64(b[:]))
	}
	for _, record := range []uint64{regs.R[SP] - wordSize, regs.R[SP]} {
		start, direct := CalleeBefore(m, word(record+wordSize))
		code := make([]byte, 8*a64.Size)
		if slot, isStub := a64.StubSlot(code[:f.read(code, start)], start); isStub {
			start = word(slot)
		}
		for pc := start; direct && pc-start < maxFunction && f.fetch(pc) != 0; pc += a64.Size {
			if f.fetch(pc).Calls() {
				regs.R[regFP], regs.R[regLink] = record, pc+a64.Size
				guesses = append(guesses, regs)
				break
			}
		}
	}
	return guesses
}

func jumpAt(read cfi.Reader, addr uint64) (uint64, bool) { return targetAt(read, addr, a64.Jump) }

func targetAt(read cfi.Reader, addr uint64, flow a64.Flow) (uint64, bool) {
	var code [a64.Size]byte
	in := a64.At(code[:read(code[:], addr)])
	to, _ := in.Target(addr)
	return to, in.Flow() == flow
}
