package engine

import (
	"encoding/binary"
	"fmt"
	"slices"
	"strings"
	"testing"

	"xtop/engine/internal/enginetest"
	"xtop/engine/internal/insn"
	"xtop/engine/internal/object"
	"xtop/engine/internal/ptx"
	"xtop/internal/testenv/ptxrun"
)

// caseModule compiles each case to a kernel that takes the address of a word for r0, which its memory follows.
func caseModule(t *testing.T, cases []conformanceCase, localStack bool) string {
	var module strings.Builder
	for i, c := range cases {
		p, err := insn.Decode(c.code)
		if err != nil {
			t.Fatal(c.name, err)
		}
		p, _ = linkIdentity(p)
		code, err := ptx.Compile(&object.Program{Code: p}, ptx.Options{SM: 90, LocalStack: localStack})
		if err != nil {
			t.Fatal(c.name, err)
		}
		if i == 0 {
			module.WriteString(code.Header())
		}
		fmt.Fprintf(&module, ".visible .entry case%d(.param .u64 out)\n{\n.reg .b64 %%out, %%memory, %%r0;\n", i)
		module.WriteString("ld.param.u64 %out, [out];\nadd.u64 %memory, %out, 8;\n")
		module.WriteString(code.Block(ptx.Operands{Inputs: []string{"%memory", fmt.Sprint(len(c.memory))}, Result: "%r0"}))
		module.WriteString("st.global.u64 [%out], %r0;\nret;\n}\n")
	}
	return module.String()
}

func runCases(t *testing.T, d ptxrun.Device, cases []conformanceCase) {
	address := d.Alloc(1 << 16)
	for _, localStack := range []bool{false, true} {
		module, right := d.Load(caseModule(t, cases, localStack)), 0
		for i, c := range cases {
			r0 := binary.LittleEndian.AppendUint64(nil, ^c.want)
			d.Write(address, slices.Concat(r0, c.memory))
			d.Run(ptxrun.Launch{Module: module, Kernel: fmt.Sprint("case", i), Args: []uint64{address}})
			if d.Read(address, r0); binary.LittleEndian.Uint64(r0) == c.want {
				right++
			} else {
				t.Errorf("%s, with localStack %v: got %#x, want %#x", c.name, localStack, binary.LittleEndian.Uint64(r0), c.want)
			}
		}
		t.Logf("%d of %d are right with localStack %v", right, len(cases), localStack)
	}
}

func TestGPUConformance(t *testing.T) {
	t.Parallel()
	cases := conformanceCases(t)
	t.Run("assembles", func(t *testing.T) { ptxrun.Assemble(t, caseModule(t, cases, false), "sm_90", "-O0") })
	ptxrun.OnEach(t, func(t *testing.T, d ptxrun.Device) { runCases(t, d, cases) })
}

func TestGPUAgreesWithTheInterpreter(t *testing.T) {
	t.Parallel()
	var cases []conformanceCase
	for seed := range uint64(8) {
		code, memory := enginetest.Random(seed, false)
		want, err := Exec(t.Context(), Interpreter, code, slices.Clone(memory))
		if err != nil {
			t.Fatal(err)
		}
		cases = append(cases, conformanceCase{fmt.Sprint("seed ", seed), code, memory, want})
	}
	ptxrun.OnEach(t, func(t *testing.T, d ptxrun.Device) { runCases(t, d, cases) })
}
