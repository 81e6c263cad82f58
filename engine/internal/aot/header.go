package aot

import (
	_ "embed"
	"fmt"
	"math/bits"
	"slices"
	"strings"

	"github.com/cilium/ebpf"

	"xtop/engine/internal/insn"
	"xtop/engine/internal/link"
	"xtop/engine/internal/maps"
	"xtop/internal/fault"
)

// In these, NAME and MACRO stand for the prefix in its two cases.
var (
	//go:embed start.h.in
	startText string
	//go:embed printk.h.in
	printkText string
)

// A header is C that declares a file's functions. Nothing of the object enters it but identifiers.
type header struct {
	prefix, macro string
	types         *types
	body          strings.Builder
	functions     map[string]bool
	numbered      bool // the programs have been given constants
}

func newHeader(prefix string) *header {
	return &header{prefix: prefix, macro: strings.ToUpper(prefix), types: newTypes(prefix), functions: map[string]bool{}}
}

func (h *header) comment(format string, args ...any) {
	fmt.Fprintf(&h.body, "\n// "+format+"\n", args...)
}

// function claims a function's name.
func (h *header) function(name string) (string, error) {
	name = identifier(h.prefix + "_" + name)
	if h.functions[name] {
		return name, fault.New("Rename a program or a map", "two functions would be called %s", name)
	}
	h.functions[name] = true
	return name, nil
}

func (h *header) program(source link.Source, p *link.Program) (string, error) {
	name, err := h.function(source.Name)
	needs := "makes no system call"
	if slices.ContainsFunc(p.Code, func(in insn.Instruction) bool { return in.Op == insn.Syscall }) {
		needs = "may make Linux's system calls"
	}
	const entryBytes = 16
	stack := p.CallStack + entryBytes
	h.comment("Reads %d bytes of its context, and %s.\n// Takes at most %d bytes of stack, or %d without a thread.",
		8*bits.Len64(p.Reads), needs, stack, stack+p.Frames+int(link.ThreadSize))
	fmt.Fprintf(&h.body, "uint64_t %s(const void *context, struct %s_thread *thread);\n", name, h.prefix)
	return name, err
}

func (h *header) describeMap(spec *ebpf.MapSpec, layout maps.Layout, programs []link.Source) {
	switch {
	case strings.HasPrefix(spec.Name, "."):
		h.comment("Global variables.")
	case layout.Kind == maps.Ring:
		h.comment("A ring of %d bytes.", layout.MaxEntries)
	case layout.SlotStride != 0:
		h.comment("%v of %d entries, with keys of %d bytes. A lookup fills in %s_SLOTS values of %d bytes.", spec.Type, spec.MaxEntries, spec.KeySize, h.macro, spec.ValueSize)
	default:
		h.comment("%v of %d entries, with keys of %d bytes and values of %d.", spec.Type, spec.MaxEntries, spec.KeySize, spec.ValueSize)
	}
	if layout.Kind == maps.Programs && !h.numbered {
		h.numbered = true
		for i, p := range programs {
			fmt.Fprintf(&h.body, "#define %s %d\n", identifier(h.macro+"_PROGRAM_"+p.Name), i+1)
		}
	}
}

func (h *header) accessor(mapName string, spec *ebpf.MapSpec, a accessor) (string, error) {
	name, err := h.function(mapName + a.suffix)
	key, value := h.types.pointee(spec.Key, spec.KeySize, mapName+"_key"), h.types.pointee(spec.Value, spec.ValueSize, mapName+"_value")
	if spec.Type == ebpf.ProgramArray {
		key, value = "uint32_t", "uint32_t"
	}
	typed := strings.NewReplacer("KEY", key, "VALUE", value)
	fmt.Fprintf(&h.body, "%s%s(%s);\n", typed.Replace(a.result), name, typed.Replace(a.parameters))
	return name, err
}

func (h *header) formatter() error {
	_, err := h.function("printk_text")
	h.body.WriteString(strings.ReplaceAll(printkText, "NAME", h.prefix))
	return err
}

func (h *header) slots(count int) {
	h.comment("A run that uses a per-CPU map has a slot to itself. One that finds none free returns 0 at once, and is counted.")
	fmt.Fprintf(&h.body, "#define %s_SLOTS %d\n", h.macro, count)
}

func (h *header) bytes(arch string) []byte {
	start := strings.NewReplacer(
		"NAME", h.prefix, "MACRO", h.macro, "ARCH", arch,
		"FRAME_BYTES", fmt.Sprint(link.StackSize), "OTHER_WORDS", fmt.Sprint((link.ThreadSize-link.ThreadFrameless)/8),
	).Replace(startText)
	return fmt.Appendf(nil, "%s%s%s\n#ifdef __cplusplus\n}\n#endif\n#endif\n", start, &h.types.text, &h.body)
}
