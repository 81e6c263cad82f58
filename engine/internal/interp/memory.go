package interp

import (
	"encoding/binary"
	"sync/atomic"
	"unsafe"

	"xtop/engine/internal/insn"
)

// A Region is memory that the program sees at the address Base. Both Base and Data must be aligned to 8 bytes.
type Region struct {
	Base uint64
	Data []byte
}

// stackTop is R10 in the first frame. It is above the addresses of any process, so a Region may use its real one.
const stackTop = 1 << 60

func (r Region) slice(address uint64, size uint8) []byte {
	if offset, length := address-r.Base, uint64(len(r.Data)); offset < length && uint64(size) <= length-offset {
		return r.Data[offset:][:size]
	}
	return nil
}

// find returns the bytes at an address in a region or a live frame, or nil.
func (m *machine) find(address uint64, size uint8) []byte {
	dead := StackSize - (len(m.frames)+1)*insn.StackSize
	if b := (Region{m.Stack.Base + uint64(dead), m.Stack.Data[dead:]}).slice(address, size); b != nil {
		return b
	}
	for _, region := range m.Regions {
		if b := region.slice(address, size); b != nil {
			return b
		}
	}
	return nil
}

// access executes a load, a store or an atomic update.
func (m *machine) access(in *insn.Instruction, operand uint64) *insn.Fault {
	address := m.regs[in.Base()] + uint64(in.Off)
	if m.Watch != nil {
		m.Watch(address)
	}
	b := m.find(address, in.Size)
	switch {
	case b == nil:
		return &insn.Fault{Trap: insn.BadAddress, Address: address}
	case in.Op == insn.Load:
		m.regs[in.Dst] = load(b)
	case in.Op == insn.LoadSX:
		m.regs[in.Dst] = uint64(signed(load(b), in.Size))
	case in.Op == insn.Store:
		store(b, operand)
	case address%uint64(in.Size) != 0:
		return &insn.Fault{Trap: insn.Misaligned, Address: address}
	default:
		old := update(b, func(old uint64) uint64 { return combine(in.Op, old, operand, unsigned(m.regs[insn.R0], in.Size)) })
		if r, ok := in.Writes(); ok {
			m.regs[r] = old
		}
	}
	return nil
}

func load(b []byte) uint64 {
	switch len(b) {
	case 1:
		return uint64(b[0])
	case 2:
		return uint64(binary.LittleEndian.Uint16(b))
	case 4:
		return uint64(binary.LittleEndian.Uint32(b))
	}
	return binary.LittleEndian.Uint64(b)
}

func store(b []byte, value uint64) {
	switch len(b) {
	case 1:
		b[0] = byte(value)
	case 2:
		binary.LittleEndian.PutUint16(b, uint16(value))
	case 4:
		binary.LittleEndian.PutUint32(b, uint32(value))
	default:
		binary.LittleEndian.PutUint64(b, value)
	}
}

// update replaces the 4 or 8 bytes of b atomically, and returns what they held.
func update(b []byte, next func(old uint64) uint64) uint64 {
	for word := unsafe.Pointer(&b[0]); ; {
		if len(b) == 4 {
			if old := atomic.LoadUint32((*uint32)(word)); atomic.CompareAndSwapUint32((*uint32)(word), old, uint32(next(uint64(old)))) {
				return uint64(old)
			}
		} else if old := atomic.LoadUint64((*uint64)(word)); atomic.CompareAndSwapUint64((*uint64)(word), old, next(old)) {
			return old
		}
	}
}

func combine(op insn.Op, old, operand, expected uint64) uint64 {
	switch {
	case op == insn.AtomicAdd:
		return old + operand
	case op == insn.AtomicOr:
		return old | operand
	case op == insn.AtomicAnd:
		return old & operand
	case op == insn.AtomicXor:
		return old ^ operand
	case op == insn.AtomicCmpXchg && old != expected:
		return old
	}
	return operand
}
