package emit

import (
	"slices"

	"xtop/engine/internal/insn"
)

// A Target generates the instructions of one architecture into a Unit.
type Target interface {
	// Entry emits the function that the package comment describes, which calls the program's first.
	Entry()
	// GuardedEntry does so for guarded code, and emits the Routines.
	GuardedEntry()
	// Export emits what comes before Entry in exported code.
	Export(e Export)
	// Relocated emits the load of an address that a linker fills in, either its distance or that of a word which holds it.
	Relocated(dst insn.Reg, indirect bool)
	Prologue()
	Instruction(at int, in insn.Instruction)

	// Check calls a routine on behalf of the instruction at index at.
	Check(at int, routine Label)
	// CheckAccess traps unless the access is allowed and, if it is atomic, aligned.
	CheckAccess(at int, in insn.Instruction)
	// Charge takes from the fuel, and pauses if none is left.
	Charge(instructions int32)
}

// A Fuser is a Target that has better code for some pairs of instructions than for each by itself.
type Fuser interface {
	// Fuse emits both, or nothing. No jump leads to the second.
	Fuse(at int, first, second insn.Instruction) bool
}

// A Frame is what a function's prologue and epilogue have to do.
type Frame struct {
	Saved []insn.Reg // those of R6 to R9 that it writes
	Stack bool       // it needs R10 moved down to a frame of its own
	Calls bool
}

// A Unit is a program being compiled.
type Unit struct {
	Buffer
	Frame    Frame    // of the current function
	Threaded bool     // the program has an insn.Thread
	Routines Routines // of guarded code

	functions map[int]Label
	slots     map[insn.Symbol]Label
	table     []insn.Symbol
	constants map[int64]Label
	cold      []func()
	relocated []Relocation // with labels for offsets
}

// Compile generates the code of p, which must have passed Check, through a target that writes to u.
func (u *Unit) Compile(t Target, p insn.Program, o Options) (*Code, error) {
	for range p {
		u.NewLabel() // an instruction's label is its index
	}
	functions := p.Functions()
	u.functions, u.slots = map[int]Label{}, map[insn.Symbol]Label{}
	u.constants = map[int64]Label{}
	u.Threaded = slices.ContainsFunc(p, func(in insn.Instruction) bool { return in.Op == insn.Thread })
	for _, f := range functions {
		u.functions[f.Start] = u.NewLabel()
	}
	if o.Guarded {
		u.newRoutines()
		t.GuardedEntry()
	} else if at := slices.IndexFunc(p, func(in insn.Instruction) bool { return in.Op == insn.CallReg }); at >= 0 {
		return nil, p.Errorf(at, "the helper must be known before the program is compiled")
	} else {
		if o.Export != nil {
			t.Export(*o.Export)
		}
		t.Entry()
	}
	for _, f := range functions {
		u.function(t, p, f, o)
	}
	for i, symbol := range u.table {
		u.bindAfter(u.slots[symbol], 8*i)
	}
	for offset, label := range u.constants {
		u.bindAfter(label, 8*len(u.table)+int(offset))
	}
	text, err := u.finish()
	if err != nil {
		return nil, err
	}
	return &Code{Text: text, Table: u.table, Relocations: u.relocations()}, nil
}

func (u *Unit) function(t Target, p insn.Program, f insn.Function, o Options) {
	u.Frame = frameOf(p[f.Start:f.End], o)
	u.Bind(u.functions[f.Start])
	t.Prologue()
	if o.Guarded {
		t.Charge(int32(f.End - f.Start))
	}
	entered := make([]bool, f.End-f.Start) // by a jump
	for at := f.Start; at < f.End; at++ {
		if target, _ := p[at].Target(at); p[at].Op.IsBranch() || p[at].Op == insn.Goto {
			entered[target-f.Start] = true
		}
	}
	fuser, fuses := t.(Fuser)
	for at := f.Start; at < f.End; at++ {
		u.Bind(Label(at))
		if in := p[at]; fuses && !o.Guarded && at+1 < f.End && !entered[at+1-f.Start] && fuser.Fuse(at, in, p[at+1]) {
			at++
		} else if symbol, ok := in.Symbol(); ok && in.Op == insn.Const && o.Export != nil {
			u.relocate(t, in.Dst, symbol)
		} else if in.Op != insn.Filler && (!o.Guarded || u.guard(t, at, in)) {
			t.Instruction(at, in)
		}
	}
	for _, emit := range u.cold {
		emit()
	}
	u.cold = nil
}

func frameOf(body insn.Program, o Options) Frame {
	f := Frame{Stack: o.Guarded, Calls: o.Guarded}
	for _, in := range body {
		if r, ok := in.Writes(); ok && r >= insn.R6 && !slices.Contains(f.Saved, r) {
			f.Saved = append(f.Saved, r)
		}
		f.Stack = f.Stack || in.Dst == insn.R10 || in.Src == insn.R10
		f.Calls = f.Calls || in.Op == insn.Call || in.Op == insn.CallHelper || in.Op == insn.CallKfunc || in.Op == insn.CallNative
	}
	slices.Sort(f.Saved)
	return f
}

// Main returns the label of the program's first function.
func (u *Unit) Main() Label { return u.functions[0] }

// Operand returns the label of what an instruction jumps to, calls or loads. For a symbol that is its slot in the table.
func (u *Unit) Operand(at int, in insn.Instruction) Label {
	if in.Ref == insn.RefConstants {
		if _, ok := u.constants[in.Imm]; !ok {
			u.constants[in.Imm] = u.NewLabel()
		}
		return u.constants[in.Imm]
	}
	if symbol, ok := in.Symbol(); ok {
		if _, ok := u.slots[symbol]; !ok {
			u.slots[symbol], u.table = u.NewLabel(), append(u.table, symbol)
		}
		return u.slots[symbol]
	}
	target, _ := in.Target(at)
	if in.Op == insn.Call || in.Op == insn.Const {
		return u.functions[target]
	}
	return Label(target)
}

// Cold returns the label of rarely run code, which emit generates after the current function.
func (u *Unit) Cold(emit func()) Label {
	label := u.NewLabel()
	u.cold = append(u.cold, func() {
		u.Bind(label)
		emit()
	})
	return label
}
