// Package emit holds what the JITs share: the contract of the code they generate, the walk over a program, and a buffer
// that picks the shortest form of each jump. It runs on any host, as they do.
//
// The first byte of the code is a function of the platform's C calling convention:
//
//	uint64_t run(uint64_t r1, uint64_t r2, uint64_t r3, uint64_t r4, uint64_t r5, void *top);
//
// It runs at any address that is a multiple of 8, touches no vector register, and writes nothing to its caller's
// stack. It uses the StackSize bytes below top, which is a multiple of 16:
//
//	top                  a Guard, if the code is guarded
//	top - FramesSize     the frames that R10 points into, downwards from top
//	top - StackSize      the machine's stack: return addresses and saved registers
//
// Native helpers and signal handlers go on below that, and need room of their own.
package emit

import (
	"encoding/binary"
	"fmt"
	"slices"

	"xtop/engine/internal/insn"
)

// The sizes of the stack, in bytes.
const (
	FramesSize = insn.MaxDepth * insn.StackSize
	StackSize  = FramesSize + (insn.MaxDepth+1)*64
)

// Options say how to compile a program.
type Options struct {
	// Guarded code checks its accesses and its depth, pauses now and then, and traps where it would use a symbol, so
	// any program may run. Other code checks nothing, and is for verified programs only.
	Guarded bool
}

// Code is a compiled program.
type Code struct {
	// Text is the instructions, padded to a multiple of 8 bytes. They expect a table right after them.
	Text []byte
	// Table says whose address each 8 bytes of that table hold. A helper is a C function of five integers.
	Table []insn.Symbol
}

// Link returns the text and its filled table, ready to be copied into any process.
func (c *Code) Link(addresses map[insn.Symbol]uint64) ([]byte, error) {
	image := slices.Clone(c.Text)
	for _, symbol := range c.Table {
		address, ok := addresses[symbol]
		if !ok {
			return nil, fmt.Errorf("no address for %q", insn.Instruction{Op: symbol.Op, Ref: symbol.Ref, Imm: symbol.Imm})
		}
		image = binary.LittleEndian.AppendUint64(image, address)
	}
	return image, nil
}
