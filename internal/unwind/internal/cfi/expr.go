package cfi

// Memory reads the target's stack for an expression.
type Memory interface {
	Word(addr uint64) (uint64, bool)
}

const (
	maxOperands = 16
	maxSteps    = 256 // an expression can loop
)

// The operations (DW_OP_*) that call frame information may use.
const (
	opDeref     = 0x06
	opConst1u   = 0x08
	opConst8s   = 0x0f
	opConstU    = 0x10
	opConstS    = 0x11
	opDup       = 0x12
	opDrop      = 0x13
	opOver      = 0x14
	opPick      = 0x15
	opSwap      = 0x16
	opRot       = 0x17
	opAbs       = 0x19
	opAnd       = 0x1a
	opDiv       = 0x1b
	opMinus     = 0x1c
	opMod       = 0x1d
	opMul       = 0x1e
	opNeg       = 0x1f
	opNot       = 0x20
	opOr        = 0x21
	opPlus      = 0x22
	opPlusConst = 0x23
	opShl       = 0x24
	opShr       = 0x25
	opShra      = 0x26
	opXor       = 0x27
	opBra       = 0x28
	opEq        = 0x29
	opGe        = 0x2a
	opGt        = 0x2b
	opLe        = 0x2c
	opLt        = 0x2d
	opNe        = 0x2e
	opSkip      = 0x2f
	opLit0      = 0x30
	opBreg0     = 0x70
	opBregX     = 0x92
	opDerefSize = 0x94
	opNop       = 0x96
)

type evaluator struct {
	cursor
	stack [maxOperands]uint64
	depth int
}

// Eval returns the value of expr. The stack starts with the values in initial: the CFA, in a register's rule.
func Eval(expr []byte, regs *[Columns]uint64, memory Memory, initial ...uint64) (uint64, bool) {
	e := evaluator{cursor: cursor{data: expr}}
	e.depth = copy(e.stack[:], initial)
	for steps := 0; e.more(); steps++ {
		if steps == maxSteps {
			return 0, false
		}
		e.operate(e.byte(), regs, memory)
	}
	value := e.pop()
	return value, !e.bad
}

func (e *evaluator) push(values ...uint64) {
	n := copy(e.stack[e.depth:], values)
	e.depth += n
	e.bad = e.bad || n < len(values)
}

func (e *evaluator) peek(below int) uint64 {
	if below >= e.depth {
		e.bad = true
		return 0
	}
	return e.stack[e.depth-1-below]
}

func (e *evaluator) pop() uint64 {
	value := e.peek(0)
	e.depth = max(e.depth-1, 0)
	return value
}

func (e *evaluator) jump(taken bool) {
	offset := int(e.signed(2))
	switch to := e.pos + offset; {
	case !taken:
	case to < 0 || to > len(e.data):
		e.bad = true
	default:
		e.pos = to
	}
}

func (e *evaluator) load(memory Memory, size byte) {
	word, ok := memory.Word(e.pop())
	e.bad = e.bad || !ok || size > 8
	e.push(word & (1<<(8*uint(size)) - 1))
}

func (e *evaluator) operate(op byte, regs *[Columns]uint64, memory Memory) {
	switch {
	case op >= opLit0 && op < opLit0+32:
		e.push(uint64(op - opLit0))
	case op >= opBreg0 && op < opBreg0+32:
		e.push(regs[op-opBreg0] + uint64(e.sleb()))
	case op >= opConst1u && op <= opConst8s && op&1 == 0:
		e.push(e.unsigned(1 << ((op - opConst1u) / 2)))
	case op >= opConst1u && op <= opConst8s:
		e.push(uint64(e.signed(1 << ((op - opConst1u) / 2))))
	case op == opBregX:
		reg := e.uleb()
		e.bad = e.bad || reg >= Columns
		e.push(regs[reg%Columns] + uint64(e.sleb()))
	case op == opDeref:
		e.load(memory, 8)
	case op == opDerefSize:
		e.load(memory, e.byte())
	default:
		e.compute(op)
	}
}

func (e *evaluator) compute(op byte) {
	switch op {
	case opConstU:
		e.push(e.uleb())
	case opConstS:
		e.push(uint64(e.sleb()))
	case opDup:
		e.push(e.peek(0))
	case opOver:
		e.push(e.peek(1))
	case opPick:
		e.push(e.peek(int(e.byte())))
	case opDrop:
		e.pop()
	case opSwap:
		e.push(e.pop(), e.pop())
	case opRot:
		top, second, third := e.pop(), e.pop(), e.pop()
		e.push(top, third, second)
	case opAbs:
		value := int64(e.pop())
		e.push(uint64(max(value, -value)))
	case opNeg:
		e.push(-e.pop())
	case opNot:
		e.push(^e.pop())
	case opPlusConst:
		e.push(e.pop() + e.uleb())
	case opSkip:
		e.jump(true)
	case opBra:
		e.jump(e.pop() != 0)
	case opNop:
	default:
		right, left := e.pop(), e.pop()
		value, ok := combine(op, left, right)
		e.bad = e.bad || !ok
		e.push(value)
	}
}

func combine(op byte, a, b uint64) (uint64, bool) {
	if b == 0 && (op == opDiv || op == opMod) {
		return 0, false
	}
	switch op {
	case opAnd:
		return a & b, true
	case opOr:
		return a | b, true
	case opXor:
		return a ^ b, true
	case opPlus:
		return a + b, true
	case opMinus:
		return a - b, true
	case opMul:
		return a * b, true
	case opDiv:
		return uint64(int64(a) / int64(b)), true
	case opMod:
		return a % b, true
	case opShl:
		return a << b, true
	case opShr:
		return a >> b, true
	case opShra:
		return uint64(int64(a) >> b), true
	case opEq:
		return truth(a == b), true
	case opNe:
		return truth(a != b), true
	case opGe:
		return truth(int64(a) >= int64(b)), true
	case opGt:
		return truth(int64(a) > int64(b)), true
	case opLe:
		return truth(int64(a) <= int64(b)), true
	case opLt:
		return truth(int64(a) < int64(b)), true
	}
	return 0, false
}

func truth(b bool) uint64 {
	if b {
		return 1
	}
	return 0
}
