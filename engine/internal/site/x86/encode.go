package x86

import "encoding/binary"

// The lengths of the two jumps, and how far the short one reaches from its end.
const (
	JumpLen      = 5
	ShortJumpLen = 2
	ShortBack    = 128
	ShortForward = 127
)

// A Writer builds code that will lie at Addr.
type Writer struct {
	Addr uint64
	Code []byte
	// TooFar is set once a target has been out of a 32-bit displacement's reach.
	TooFar bool
}

// Here returns the address of the next instruction.
func (w *Writer) Here() uint64 { return w.Addr + uint64(len(w.Code)) }

// A Link is the end of a jump whose target is set by Aim.
type Link int

func (w *Writer) link(opcode ...byte) Link {
	w.Code = append(append(w.Code, opcode...), 0, 0, 0, 0)
	return Link(len(w.Code))
}

// Aim sets the target of a jump.
func (w *Writer) Aim(l Link, target uint64) { w.displace(int(l)-4, int(l), target) }

func (w *Writer) displace(field, end int, target uint64) {
	distance := int64(target - w.Addr - uint64(end))
	w.TooFar = w.TooFar || distance != int64(int32(distance))
	binary.LittleEndian.PutUint32(w.Code[field:], uint32(distance))
}

// Jump writes a jump of JumpLen bytes.
func (w *Writer) Jump() Link { return w.link(0xe9) }

// ShortJump writes a jump of ShortJumpLen bytes.
func (w *Writer) ShortJump(target uint64) {
	distance := int64(target - w.Here() - ShortJumpLen)
	w.TooFar = w.TooFar || distance != int64(int8(distance))
	w.Code = append(w.Code, 0xeb, byte(distance))
}

// Branch writes a jump that is taken when the conditional branch in, whose bytes are code, would be.
func (w *Writer) Branch(in *Inst, code []byte) Link {
	if in.Op&0xfffc != 0xe0 {
		return w.link(0x0f, 0x80|byte(in.Op&0x0f))
	}
	// loop and jrcxz have no long form: they hop over a short jump to a long one.
	w.Code = append(append(w.Code, code[:in.Len-1]...), ShortJumpLen, 0xeb, JumpLen)
	return w.Jump()
}

// Move writes an instruction that is not a direct branch, from its bytes and the address where it ended.
func (w *Writer) Move(in *Inst, code []byte, end uint64) {
	start := len(w.Code)
	w.Code = append(w.Code, code[:in.Len]...)
	if in.Base == IP {
		w.displace(start+int(in.modRM)+1, len(w.Code), end+uint64(in.Disp))
	}
}

// Call writes what does the same as a call that ended at end: the callee returns there, and not to the copy.
func (w *Writer) Call(in *Inst, code []byte, end uint64) {
	w.Aim(w.link(0x50, 0x50, 0x48, 0x8d, 0x05), end)            // push %rax; push %rax; lea end(%rip), %rax
	w.Code = append(w.Code, 0x48, 0x89, 0x44, 0x24, 0x08, 0x58) // mov %rax, 8(%rsp); pop %rax
	if in.Flow == Call {
		w.Aim(w.Jump(), end+uint64(in.Imm))
		return
	}
	modRM := len(w.Code) + int(in.modRM)
	w.Move(in, code, end)
	w.Code[modRM] ^= (2 ^ 4) << 3
}

// The instructions that set up a frame pointer, and the one that takes it down.
const (
	PushFrame = "\x55"
	SetFrame  = "\x48\x89\xe5"
	PopFrame  = "\x5d"
)
