// Package emit holds what the JITs share: the contract of the code they generate, the walk over a program, and a buffer
// that picks the shortest form of each jump. It runs on any host, as they do.
//
// The first byte of the code is a function of the platform's C calling convention:
//
//	uint64_t run(uint64_t r1, uint64_t r2, uint64_t r3, uint64_t r4, uint64_t r5, void *top);
//
// It runs at any address that is a multiple of 8, and touches no vector register. The frames that R10 points into are
// the FramesSize bytes below top, which is a multiple of 16 and the value of insn.Thread. Return addresses and saved
// registers go on the caller's stack, at most CallSize bytes for each call in progress and as much for the entry.
//
// Guarded code has its Guard at top. It can pause, so it keeps those on a stack of its own, from top - FramesSize down
// to top - StackSize.
package emit

import (
	"encoding/binary"
	"fmt"
	"slices"

	"xtop/engine/internal/insn"
)

// The sizes of the stack, in bytes.
const (
	CallSize   = 64
	FramesSize = insn.MaxDepth * insn.StackSize
	StackSize  = FramesSize + (insn.MaxDepth+1)*CallSize
)

// Options say how to compile a program.
type Options struct {
	// Guarded code checks its accesses and its depth, pauses now and then, and traps where it would use a symbol, so
	// any program may run. Other code checks nothing, and is for verified programs only.
	Guarded bool
	// Export makes unguarded code for a linker, with Relocations in place of a table and constants.
	Export *Export
}

// Code is a compiled program.
type Code struct {
	// Text is the instructions, padded to a multiple of 8 bytes. They expect a table right after them, and any
	// constants after that.
	Text []byte
	// Table says whose address each 8 bytes of that table hold. A helper is a C function of five integers.
	Table       []insn.Symbol
	Relocations []Relocation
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
