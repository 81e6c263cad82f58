package engine

import (
	"github.com/cilium/ebpf/asm"

	"xtop/engine/internal/abi"
	"xtop/engine/internal/insn"
	"xtop/engine/internal/kernel"
	"xtop/engine/internal/object"
	"xtop/engine/internal/verify"
)

// MaxObjectSize is the size in bytes of the largest object that LoadObject takes.
const MaxObjectSize = object.MaxFileSize

// An Object is a loaded ELF file of eBPF programs and their maps.
type Object struct{ loaded *object.Object }

// LoadObject reads an object as clang or libbpf made it, and relocates it for this machine.
func LoadObject(data []byte) (*Object, error) {
	loaded, err := object.Load(data, object.Running())
	if err != nil {
		return nil, err
	}
	return &Object{loaded}, nil
}

// Set gives a global variable its first value: a number, true or false, an enumerator, or text for a char array.
// Earlier verdicts no longer hold.
func (o *Object) Set(name, value string) error { return o.loaded.Set(name, value) }

// A Verdict says whether one program is safe to run.
type Verdict struct {
	Program, Section string
	GPU              bool  // it is meant for the GPU, and was checked by the rules there
	LSM              bool  // it is for a security hook of the kernel's, which alone can verify and run it
	Refusal          error // nil if it is; only then is the rest set
	Instructions     int
	Unreachable      int  // of those
	StackBytes       int  // of all its functions together
	Overrides        bool // it may set the result of a call, and so needs a hook with an Effect
}

// Verify checks each program, in the order of their names.
func (o *Object) Verify() []Verdict {
	profile, onGPU := abi.Host(), o.gpuVerifier()
	verdicts := make([]Verdict, len(o.loaded.Programs))
	for i, p := range o.loaded.Programs {
		forGPU := abi.ForGPU(p.Name, p.Section)
		var facts *verify.Facts
		var err error
		if forGPU {
			facts, err = onGPU(p)
		} else {
			facts, err = verify.Program(p, profile)
		}
		v := &verdicts[i]
		*v = Verdict{Program: p.Name, Section: p.Section, GPU: forGPU, LSM: kernel.IsLSM(p.Section), Refusal: err}
		if err != nil {
			continue
		}
		v.Instructions = len(p.Code)
		for at, in := range p.Code {
			if helper := asm.BuiltinFunc(in.Imm); !facts.Reached[at] {
				v.Unreachable++
			} else if in.Op == insn.CallHelper && (helper == asm.FnOverrideReturn || helper == asm.FnSetRetval) {
				v.Overrides = true
			}
		}
		for _, bytes := range facts.StackDepth {
			v.StackBytes += bytes
		}
	}
	return verdicts
}
