// Package enginetest makes programs for the engine's tests, and compares the back ends with each other and the kernel.
//
// Tests whose names start with TestRun run generated code and need nothing else, so they also work under an emulator.
package enginetest

import (
	"encoding/binary"
	"math"
	"math/rand/v2"
	"slices"
)

// Slot encodes one instruction.
func Slot(opcode, dst, src, offset, imm int) []byte {
	return binary.LittleEndian.AppendUint32([]byte{byte(opcode), byte(src<<4 | dst), byte(offset), byte(offset >> 8)}, uint32(imm))
}

// MemorySize is the length of a random program's memory.
const MemorySize = 128

// The parts of opcodes.
const (
	ldx, st, stx, alu, jmp, jmp32, alu64 = 0x61, 0x62, 0x63, 4, 5, 6, 7
	ldxSigned, atomic, lddw, call, exit  = 0x81, 0xc3, 0x18, 0x85, 0x95
	word, half, single, double           = 0x00, 0x08, 0x10, 0x18
	bySrc                                = 0x08

	add, sub, mul, div, or, and, lsh, rsh, neg, mod, xor, mov, arsh, end = 0x00, 0x10, 0x20, 0x30, 0x40, 0x50, 0x60, 0x70, 0x80, 0x90, 0xa0, 0xb0, 0xc0, 0xd0

	jne = 0x50
)

var sizeOf = map[int]int{single: 1, half: 2, word: 4, double: 8}

// A frame holds the memory's address, a loop's counter, and a window of numbers.
const fp, addressSlot, counterSlot, windowSize = 10, -8, -16, 32

type generator struct {
	*rand.Rand
	forKernel bool
	window    int // its offset from fp
	callees   int // the functions after this one
}

// Random returns a program that ends, and memory for it to find in r1. Its result depends on all its registers and on
// no address. With forKernel it also keeps to what the kernel's verifier accepts.
func Random(seed uint64, forKernel bool) (code, memory []byte) {
	g := generator{Rand: rand.New(rand.NewPCG(seed, 0)), forKernel: forKernel}
	for len(memory) < MemorySize {
		memory = binary.LittleEndian.AppendUint64(memory, uint64(g.number()))
	}
	for g.callees = g.IntN(3); g.callees >= 0; g.callees-- {
		function := g.function()
		for at := 0; at < len(function); at += 8 {
			if function[at] == call {
				copy(function[at:], Slot(call, 0, 1, 0, (len(function)-at)/8-1))
			}
		}
		code = append(code, function...)
	}
	return code, memory
}

func pick[T any](g *generator, from ...T) T { return from[g.IntN(len(from))] }

func (g *generator) reg() int { return g.IntN(10) }

// number prefers the values at which an operation or an encoding changes.
func (g *generator) number() int64 {
	switch g.IntN(5) {
	case 0:
		return pick[int64](g, 0, 0, 1, -1, -1, math.MinInt32, math.MinInt64, 1<<31, 1<<32-1, 1<<32)
	case 1:
		return pick[int64](g, 1, -1)<<g.IntN(pick(g, 14, 33, 64)) + g.Int64N(3) - 1
	case 2:
		return (1<<g.IntN(20) - 1) << g.IntN(pick(g, 16, 64))
	case 3:
		return g.Int64N(140) - 70
	}
	return int64(g.Uint64())
}

func (g *generator) function() []byte {
	g.window = counterSlot - windowSize
	if !g.forKernel { // there all frames together get 512 bytes
		g.window = pick(g, g.window, -136, -272, -512)
	}
	code := Slot(stx|double, fp, 1, addressSlot, 0)
	for offset := 0; offset < windowSize; offset += 8 {
		code = slices.Concat(code, Slot(ldx|double, 0, 1, offset, 0), Slot(stx|double, fp, 0, g.window+offset, 0))
	}
	for _, r := range []int{0, 2, 3, 4, 5, 6, 7, 8, 9, 1} {
		code = append(code, Slot(ldx|double, r, 1, 8*g.IntN(MemorySize/8), 0)...)
	}
	code = slices.Concat(code, g.steps(8), g.branch(), g.loop(), g.call(), g.steps(8), g.branch(), g.steps(4))
	fold := func(r int) []byte {
		return slices.Concat(Slot(alu64|mul, 0, 0, 0, 1000003), Slot(alu64|add|bySrc, 0, r, 0, 0))
	}
	for r := 1; r < fp; r++ {
		code = append(code, fold(r)...)
	}
	for offset := 0; offset < windowSize; offset += 8 {
		code = slices.Concat(code, Slot(ldx|double, 1, fp, g.window+offset, 0), fold(1))
	}
	return append(code, Slot(exit, 0, 0, 0, 0)...)
}

func (g *generator) steps(n int) (code []byte) {
	for range n {
		code = append(code, pick(g, g.arithmetic, g.arithmetic, g.arithmetic, g.unary, g.access, g.pair)()...)
	}
	return code
}

// operand encodes an instruction with a register or an immediate.
func (g *generator) operand(opcode, offset, imm int) []byte {
	if g.IntN(2) == 0 {
		return Slot(opcode|bySrc, g.reg(), g.reg(), offset, 0)
	}
	return Slot(opcode, g.reg(), 0, offset, imm)
}

func (g *generator) arithmetic() []byte {
	class, op := pick(g, alu, alu64), pick(g, add, sub, mul, div, div, or, and, lsh, rsh, mod, mod, xor, mov, arsh)
	offset, imm := 0, int(int32(g.number()))
	switch {
	case op == div || op == mod:
		if offset = g.IntN(2); imm == 0 && g.forKernel {
			imm = 1
		}
	case g.forKernel && (op == lsh || op == rsh || op == arsh):
		imm &= map[int]int{alu: 31, alu64: 63}[class]
	}
	return g.operand(class|op, offset, imm)
}

func (g *generator) unary() []byte {
	n := g.number()
	return pick(g,
		Slot(pick(g, alu, alu64)|neg, g.reg(), 0, 0, 0),
		Slot(pick(g, alu, alu|bySrc, alu64)|end, g.reg(), 0, 0, pick(g, 16, 32, 64)),
		Slot(alu|mov|bySrc, g.reg(), g.reg(), pick(g, 8, 16), 0),
		Slot(alu64|mov|bySrc, g.reg(), g.reg(), pick(g, 8, 16, 32), 0),
		slices.Concat(Slot(lddw, g.reg(), 0, 0, int(n)), Slot(0, 0, 0, 0, int(n>>32))))
}

// access uses the window, or the memory through any register at any offset.
func (g *generator) access() []byte {
	size := pick(g, single, half, word, word, double, double)
	aligned := func(length int) int { return g.IntN(length) &^ (sizeOf[size] - 1) }
	if g.IntN(3) == 0 {
		return g.accessAt(size, fp, g.window+aligned(windowSize))
	}
	base, place, offset := g.reg(), aligned(MemorySize), int(int16(g.number()))
	if g.forKernel { // which refuses a base below the memory
		offset = min(offset, place)
	}
	return slices.Concat(Slot(ldx|double, base, fp, addressSlot, 0), Slot(alu64|add, base, 0, 0, place-offset),
		g.accessAt(size, base, offset), g.reload(base))
}

func (g *generator) accessAt(size, base, offset int) []byte {
	other := (base + 1 + g.IntN(9)) % 10
	choices := [][]byte{
		Slot(ldx|size, other, base, offset, 0), Slot(stx|size, base, other, offset, 0), Slot(st|size, base, 0, offset, int(g.number())),
	}
	if size != double {
		choices = append(choices, Slot(ldxSigned|size, other, base, offset, 0))
	}
	if sizeOf[size] >= 4 {
		update := Slot(atomic|size, base, other, offset, pick(g, add, or, and, xor, add|1, or|1, and|1, xor|1, 0xe1))
		choices = append(choices, update, update, update)
	}
	if sizeOf[size] >= 4 && base != 0 {
		exchange := Slot(atomic|size, base, other, offset, 0xf1)
		matching := Slot(ldx|double, 0, base, offset, 0)
		if size == word {
			matching = Slot(ldxSigned|word, 0, base, offset, 0) // whose high half must not count
		}
		choices = append(choices, exchange, slices.Concat(matching, exchange))
	}
	return pick(g, choices...)
}

// reload puts a number in a register that holds an address or nothing.
func (g *generator) reload(r int) []byte {
	return Slot(ldx|double, r, fp, g.window+8*g.IntN(windowSize/8), 0)
}

// branch skips steps whose machine code is on either side of the reach of a short jump.
func (g *generator) branch() []byte {
	taken, otherwise := g.steps(g.IntN(4)), g.steps(g.IntN(20))
	skip := pick(g, Slot(jmp, 0, 0, len(taken)/8, 0), Slot(jmp32, 0, 0, 0, len(taken)/8))
	return slices.Concat(g.condition(len(otherwise)/8+1), otherwise, skip, taken)
}

func (g *generator) condition(skipped int) []byte {
	return g.operand(pick(g, jmp, jmp32)|pick(g, 1, 2, 3, 4, 5, 6, 7, 0xa, 0xb, 0xc, 0xd)<<4, skipped, int(g.number()))
}

// pair returns two instructions that a back end may fuse, at times with a jump between them.
func (g *generator) pair() []byte {
	r, imm := g.reg(), int(int32(g.number()))
	sum := slices.Concat(Slot(pick(g, alu, alu64)|mov|bySrc, r, g.reg(), 0, 0), Slot(pick(g, alu, alu64)|add, r, 0, 0, imm))
	if g.forKernel { // whose verifier follows both ways of every branch
		return sum
	}
	return pick(g, sum, slices.Concat(g.condition(1), sum), slices.Concat(g.condition(1), g.operand(pick(g, alu, alu64)|mov, 0, imm)))
}

func (g *generator) loop() []byte {
	r := g.reg()
	body := slices.Concat(Slot(stx|double, fp, r, counterSlot, 0), g.steps(g.IntN(12)),
		Slot(ldx|double, r, fp, counterSlot, 0), Slot(alu64|sub, r, 0, 0, 1))
	return slices.Concat(Slot(alu64|mov, r, 0, 0, 2), body, Slot(jmp|jne, r, 0, -len(body)/8-1, 0))
}

// call calls the next function, at an offset that Random fills in.
func (g *generator) call() []byte {
	if g.callees == 0 {
		return nil
	}
	return slices.Concat(Slot(ldx|double, 1, fp, addressSlot, 0), Slot(call, 0, 1, 0, 0),
		g.reload(1), g.reload(2), g.reload(3), g.reload(4), g.reload(5))
}
