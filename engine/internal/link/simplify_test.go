package link

import (
	"bytes"
	"slices"
	"testing"

	"xtop/engine/internal/enginetest"
	"xtop/engine/internal/insn"
	"xtop/engine/internal/interp"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestSimplifyKeepsTheMeaning(t *testing.T) {
	t.Parallel()
	var before, after int
	for seed := range uint64(600) {
		code, memory := enginetest.Random(seed, false)
		p := must(insn.Decode(code))
		all := p.Functions()
		var functions []body
		for _, f := range all {
			functions = append(functions, body(p[f.Start:f.End]).rewrite(func(at int, in insn.Instruction) body {
				switch target, _ := in.Target(f.Start + at); in.Op {
				case insn.Filler:
					return nil
				case insn.Call:
					return body{call(slices.IndexFunc(all, func(f insn.Function) bool { return f.Start == target }))}
				}
				return body{in}
			}).simplify())
		}
		simple, _ := assemble(functions, 0)
		run := func(p insn.Program, memory []byte) uint64 {
			return must(interp.Run(t.Context(), p, interp.Env{Regions: []interp.Region{{Base: 1 << 32, Data: memory}}}, [5]uint64{1 << 32}))
		}
		other := slices.Clone(memory)
		if got, want := run(simple, other), run(p, memory); got != want || !bytes.Equal(other, memory) {
			t.Fatalf("seed %d gives %#x, not %#x, once\n%v\nhas become\n%v", seed, got, want, p, simple)
		}
		before, after = before+len(p), after+len(simple)
	}
	if after > before*95/100 {
		t.Errorf("%d instructions became %d, so little was tried", before, after)
	}
}
