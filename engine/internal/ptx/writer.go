package ptx

import (
	"fmt"
	"strings"

	"xtop/engine/internal/insn"
)

// The names in a block start with xt_, so that they hide none of the kernel's that an operand might use.
const (
	blockAddress = "%xt_block"
	kernelID     = "%xt_kernel"
	localStack   = "xt_stack"
)

func register(r insn.Reg) string { return fmt.Sprintf("%%xt_r%d", uint8(r)) }
func inputRegister(i int) string { return fmt.Sprintf("%%xt_in%d", i) }
func mapRegister(i int) string   { return fmt.Sprintf("%%xt_map%d", i) }

func slotRegister(slot int) string {
	if slot < 0 {
		return fmt.Sprintf("%%xt_stack%d", -8*slot)
	}
	return fmt.Sprintf("%%xt_context%d", 8*slot)
}

// at returns a memory operand.
func at(base string, offset int) string {
	if offset == 0 {
		return "[" + base + "]"
	}
	return fmt.Sprintf("[%s+%d]", base, offset)
}

type label int

func (l label) String() string { return fmt.Sprint("$xt_", int(l)) }

// A writer collects statements, and hands out registers and labels.
type writer struct {
	text                       strings.Builder
	doubles, words, predicates int
	labels                     label
}

func (w *writer) line(format string, args ...any) { fmt.Fprintf(&w.text, "\t"+format+"\n", args...) }

// op writes an instruction. Its operands are text, labels or integers.
func (w *writer) op(opcode string, operands ...any) {
	w.text.WriteString("\t" + opcode)
	separator := " "
	for _, operand := range operands {
		if bits, ok := operand.(uint64); ok {
			operand = fmt.Sprintf("%#x", bits)
		}
		fmt.Fprint(&w.text, separator)
		fmt.Fprint(&w.text, operand)
		separator = ", "
	}
	w.text.WriteString(";\n")
}

// when writes an instruction that only the lanes run whose predicate holds.
func (w *writer) when(predicate, opcode string, operands ...any) {
	w.op("@"+predicate+" "+opcode, operands...)
}

func not(predicate string) string { return "!" + predicate }

// double, word and test write an instruction whose result goes to a new register of 64, 32 and 1 bits.
func (w *writer) double(opcode string, operands ...any) string {
	return w.define("%xt_d", &w.doubles, opcode, operands)
}

func (w *writer) word(opcode string, operands ...any) string {
	return w.define("%xt_w", &w.words, opcode, operands)
}

func (w *writer) test(opcode string, operands ...any) string {
	return w.define("%xt_p", &w.predicates, opcode, operands)
}

// sized is double or word, for an opcode that lacks only its number of bits.
func (w *writer) sized(bytes uint8, opcode string, operands ...any) string {
	if bytes == 8 {
		return w.double(opcode+"64", operands...)
	}
	return w.word(opcode+"32", operands...)
}

func (w *writer) define(prefix string, count *int, opcode string, operands []any) string {
	*count++
	name := fmt.Sprint(prefix, *count)
	w.op(opcode, append([]any{name}, operands...)...)
	return name
}

func (w *writer) low(double string) string { return w.word("cvt.u32.u64", double) }
func (w *writer) widen(word string) string { return w.double("cvt.u64.u32", word) }

func (w *writer) newLabel() label {
	w.labels++
	return w.labels
}

func (w *writer) bind(l label) { fmt.Fprintf(&w.text, "%v:\n", l) }

// loop binds the label that a loop branches back to. Unrolled, a helper's loop would only cost registers.
func (w *writer) loop() label {
	l := w.newLabel()
	w.bind(l)
	w.line(`.pragma "nounroll";`)
	return l
}

// only has the lanes skip what body writes unless their predicate holds.
func (w *writer) only(predicate string, body func()) {
	skip := w.newLabel()
	w.when(not(predicate), "bra", skip)
	body()
	w.bind(skip)
}
