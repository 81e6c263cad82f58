package cfi

import (
	"slices"
	"sort"
)

// Columns is the number of registers tracked. Rules for higher ones, the vector registers, are dropped.
const Columns = 32

// Kind says how a rule finds a value.
type Kind uint8

// The kinds of rule.
const (
	Same         Kind = iota // the register is unchanged
	Undefined                // the value is lost; for the return address, there is no caller
	AtOffset                 // in memory at the CFA plus Offset
	IsOffset                 // the CFA plus Offset
	InRegister               // register Reg plus Offset
	AtExpression             // in memory at the result of Expr
	IsExpression             // the result of Expr
)

// A Rule finds the CFA or one of the caller's registers.
type Rule struct {
	Kind   Kind
	Column uint8 // the register that the rule restores
	Reg    uint8
	Offset int64
	Expr   []byte
}

// A Row leads from one address to the caller.
type Row struct {
	Function  uint64 // where it starts
	CFA       Rule   // InRegister or IsExpression
	Regs      []Rule // those that are not Same
	ReturnReg uint8  // the column that holds the return address
	Signal    bool   // the caller was interrupted: its address is not that of a return
}

const (
	maxRemembered = 64       // nested DW_CFA_remember_state
	stretch       = 16 << 10 // bytes of a long program between checkpoints
	maxLong       = 16       // long programs whose checkpoints are kept
)

// A checkpoint is a machine partway through a long program, so that a generated function with millions of rows is
// run once and not for each address.
type checkpoint struct {
	machine
	from, to uint64 // the instructions up to the next checkpoint
}

// Row returns the row for pc.
func (s *Section) Row(pc uint64) (Row, bool) {
	f, ok := s.find(pc)
	if !ok {
		return Row{}, false
	}
	at := checkpoint{machine{cie: f.cie, state: f.initial, loc: f.start}, f.program, f.end}
	if f.end-f.program > stretch {
		points := s.checkpoints(at)
		after := sort.Search(len(points), func(i int) bool { return points[i].loc > pc })
		at = points[max(after, 1)-1]
		at.remembered = slices.Clone(at.remembered)
	}
	program := s.bytes(at.from, at.to-at.from)
	if uint64(len(program)) != at.to-at.from || !at.run(&cursor{data: program, addr: at.from}, pc) || at.cfa.Kind == Same {
		return Row{}, false
	}
	row := Row{Function: f.start, CFA: at.cfa, ReturnReg: f.returnReg, Signal: f.signal}
	for column, rule := range at.regs {
		if rule.Kind != Same {
			rule.Column = uint8(column)
			row.Regs = append(row.Regs, rule)
		}
	}
	return row, true
}

func (s *Section) checkpoints(first checkpoint) []checkpoint {
	if points := s.long[first.from]; points != nil {
		return points
	}
	points := []checkpoint{first}
	m := first.machine
	c := cursor{data: s.bytes(first.from, first.to-first.from), addr: first.from}
	for c.more() && m.execute(&c) {
		// Deep nesting would make checkpoints larger than the program.
		if last := &points[len(points)-1]; c.here()-last.from >= stretch && len(m.remembered) <= 2 && c.more() {
			last.to = c.here()
			next := checkpoint{m, c.here(), first.to}
			next.remembered = slices.Clone(m.remembered)
			points = append(points, next)
		}
	}
	if len(s.long) == maxLong {
		clear(s.long)
	}
	s.long[first.from] = points
	return points
}
