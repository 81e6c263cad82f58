package cfi

import "bytes"

type state struct {
	cfa  Rule
	regs [Columns]Rule
}

// A machine runs call frame instructions. Its state is the row for loc.
type machine struct {
	cie *cie
	state
	loc        uint64
	remembered []state
}

// The call frame instructions (DW_CFA_*). The first three hold an operand in their low six bits.
const (
	cfaAdvance          = 0x40
	cfaOffset           = 0x80
	cfaRestore          = 0xc0
	cfaNop              = 0x00
	cfaSetLoc           = 0x01
	cfaAdvance1         = 0x02
	cfaAdvance2         = 0x03
	cfaAdvance4         = 0x04
	cfaOffsetExtended   = 0x05
	cfaRestoreExtended  = 0x06
	cfaUndefined        = 0x07
	cfaSameValue        = 0x08
	cfaRegister         = 0x09
	cfaRememberState    = 0x0a
	cfaRestoreState     = 0x0b
	cfaDef              = 0x0c
	cfaDefRegister      = 0x0d
	cfaDefOffset        = 0x0e
	cfaDefExpression    = 0x0f
	cfaExpression       = 0x10
	cfaOffsetSigned     = 0x11
	cfaDefSigned        = 0x12
	cfaDefOffsetSigned  = 0x13
	cfaValOffset        = 0x14
	cfaValOffsetSigned  = 0x15
	cfaValExpression    = 0x16
	cfaNegateReturnSign = 0x2d // arm64 pointer authentication
	cfaArgsSize         = 0x2e
	cfaNegativeOffset   = 0x2f
)

// run executes instructions until the state is the row for pc, and reports whether they were well formed.
func (m *machine) run(c *cursor, pc uint64) bool {
	for m.loc <= pc && c.more() {
		if !m.execute(c) {
			return false
		}
	}
	return !c.bad
}

func (m *machine) set(column uint64, rule Rule) {
	if column < Columns {
		m.regs[column] = rule
	}
}

func (m *machine) restore(column uint64) {
	m.set(column, m.cie.initial.regs[column%Columns])
}

// source reads the number of a register that a value comes from. One that is not tracked becomes Columns.
func source(c *cursor) uint8 { return uint8(min(c.uleb(), Columns)) }

// expression copies its bytes, so that a cached row does not keep a whole program.
func expression(c *cursor) []byte { return bytes.Clone(c.bytes(c.uleb())) }

func (m *machine) execute(c *cursor) bool {
	op, operand := c.byte(), uint64(0)
	if op >= cfaAdvance {
		op, operand = op&0xc0, uint64(op&0x3f)
	}
	scale := m.cie.dataAlign
	switch op {
	case cfaAdvance:
		m.loc += operand * m.cie.codeAlign
	case cfaAdvance1, cfaAdvance2, cfaAdvance4:
		m.loc += c.unsigned(1<<(op-cfaAdvance1)) * m.cie.codeAlign
	case cfaSetLoc:
		m.loc = c.pointer(m.cie.encoding)
	case cfaOffset:
		m.set(operand, Rule{Kind: AtOffset, Offset: int64(c.uleb()) * scale})
	case cfaOffsetExtended:
		m.set(c.uleb(), Rule{Kind: AtOffset, Offset: int64(c.uleb()) * scale})
	case cfaOffsetSigned:
		m.set(c.uleb(), Rule{Kind: AtOffset, Offset: c.sleb() * scale})
	case cfaNegativeOffset:
		m.set(c.uleb(), Rule{Kind: AtOffset, Offset: -int64(c.uleb()) * scale})
	case cfaValOffset:
		m.set(c.uleb(), Rule{Kind: IsOffset, Offset: int64(c.uleb()) * scale})
	case cfaValOffsetSigned:
		m.set(c.uleb(), Rule{Kind: IsOffset, Offset: c.sleb() * scale})
	case cfaRestore:
		m.restore(operand)
	case cfaRestoreExtended:
		m.restore(c.uleb())
	case cfaUndefined:
		m.set(c.uleb(), Rule{Kind: Undefined})
	case cfaSameValue:
		m.set(c.uleb(), Rule{})
	case cfaRegister:
		m.set(c.uleb(), Rule{Kind: InRegister, Reg: source(c)})
	case cfaExpression:
		m.set(c.uleb(), Rule{Kind: AtExpression, Expr: expression(c)})
	case cfaValExpression:
		m.set(c.uleb(), Rule{Kind: IsExpression, Expr: expression(c)})
	case cfaRememberState:
		if len(m.remembered) == maxRemembered {
			return false
		}
		m.remembered = append(m.remembered, m.state)
	case cfaRestoreState:
		last := len(m.remembered) - 1
		if last < 0 {
			return false
		}
		m.state, m.remembered = m.remembered[last], m.remembered[:last]
	case cfaDef:
		m.cfa = Rule{Kind: InRegister, Reg: source(c), Offset: int64(c.uleb())}
	case cfaDefSigned:
		m.cfa = Rule{Kind: InRegister, Reg: source(c), Offset: c.sleb() * scale}
	case cfaDefRegister:
		m.cfa = Rule{Kind: InRegister, Reg: source(c), Offset: m.cfa.Offset}
	case cfaDefOffset:
		m.cfa.Offset = int64(c.uleb())
	case cfaDefOffsetSigned:
		m.cfa.Offset = c.sleb() * scale
	case cfaDefExpression:
		// OpenSSL goes back to a register afterwards, and counts on the old offset as GCC's unwinder keeps it.
		m.cfa.Kind, m.cfa.Expr = IsExpression, expression(c)
	case cfaArgsSize:
		c.uleb()
	case cfaNop, cfaNegateReturnSign:
	default:
		return false
	}
	return !c.bad
}
