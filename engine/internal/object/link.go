package object

import (
	"bytes"
	"encoding/binary"
	"fmt"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/btf"

	"xtop/engine/internal/abi"
	"xtop/engine/internal/insn"
)

const (
	optionsSection = ".kconfig"
	maxOptionBytes = 1 << 20
)

// A linker turns the names in an object's instructions into indexes and offsets.
type linker struct {
	spec      *ebpf.CollectionSpec
	kernel    Kernel
	target    func() (*btf.Spec, error)
	externals map[site]external
	maps      map[string]int
	options   map[string]option
	// optionLoads becomes the Options of the program that is being linked.
	optionLoads []int
}

// An option is a variable in .kconfig.
type option struct {
	offset uint32
	known  bool
}

// addOptions makes .kconfig a frozen section like .rodata.
func (l *linker) addOptions(o *Object) error {
	var section *btf.Datasec
	if l.spec.Types == nil || l.spec.Types.TypeByName(optionsSection, &section) != nil {
		return nil
	}
	if section.Size > maxOptionBytes {
		return tooLarge("bytes of "+optionsSection, maxOptionBytes)
	}
	data := make([]byte, section.Size)
	l.options = map[string]option{}
	for _, v := range section.Vars {
		declared, ok := v.Type.(*btf.Var)
		if !ok || uint64(v.Offset)+uint64(v.Size) > uint64(len(data)) {
			return fmt.Errorf("its section %s is malformed", optionsSection)
		}
		value, known := l.kernel.option(declared.Name)
		known = known && variable{data[v.Offset:][:v.Size], declared.Type}.set(value) == ""
		l.options[declared.Name] = option{v.Offset, known}
	}
	l.maps[optionsSection] = len(o.Maps)
	spec := &ebpf.MapSpec{Name: optionsSection, Type: ebpf.Array, KeySize: 4, ValueSize: section.Size, MaxEntries: 1, Value: section}
	o.Maps = append(o.Maps, &Map{MapSpec: spec, Data: data, Frozen: true})
	return nil
}

func (l *linker) link(p *Program, code asm.Instructions) error {
	unrelocated := l.relocate(code)
	starts := map[string]int{}
	for each := code.Iterate(); each.Next(); {
		if name := each.Ins.Symbol(); name != "" {
			starts[name] = int(each.Offset)
		}
	}
	var encoded bytes.Buffer
	var function string
	for each := code.Iterate(); each.Next(); {
		ins, at := *each.Ins, int(each.Offset)
		if name := ins.Symbol(); name != "" {
			function = name
			p.lines = append(p.lines, line{at, nil})
			if sizes, ok := globalParameters(btf.FuncMetadata(&ins)); ok {
				p.Globals[at] = sizes
			}
		}
		if source, ok := ins.Source().(*btf.Line); ok && source.LineNumber() != 0 {
			p.lines = append(p.lines, line{at, source})
		}
		err := unrelocated[each.Index]
		if symbol, ok := l.externals[site{function, uint64(at-starts[function]) * insn.SlotSize}]; ok {
			ins, err = l.external(ins, symbol)
		} else if ins.Reference() != "" {
			ins, err = l.internal(ins, at, starts)
		}
		if err != nil {
			p.Unresolved[at] = err
		}
		if err := encode(&encoded, ins); err != nil {
			return &insn.Error{At: at, Reason: err.Error()}
		}
	}
	var err error
	p.Code, err = insn.Decode(encoded.Bytes())
	return err
}

// globalParameters describes a global function whose parameters are all numbers, or pointers to a type with a size.
func globalParameters(f *btf.Func) (sizes []int, ok bool) {
	if f == nil || f.Linkage != btf.GlobalFunc {
		return nil, false
	}
	prototype, ok := f.Type.(*btf.FuncProto)
	if !ok || len(prototype.Params) > int(insn.R5) {
		return nil, false
	}
	for _, parameter := range prototype.Params {
		switch kind := btf.UnderlyingType(parameter.Type).(type) {
		case *btf.Int, *btf.Enum:
			sizes = append(sizes, 0)
		case *btf.Pointer:
			size, err := btf.Sizeof(kind.Target)
			if err != nil || size <= 0 {
				return nil, false
			}
			sizes = append(sizes, size)
		default:
			return nil, false
		}
	}
	return sizes, true
}

func encode(to *bytes.Buffer, ins asm.Instruction) error {
	if ins.IsBuiltinCall() { // Marshal encodes these only on Linux
		to.Write(binary.LittleEndian.AppendUint32([]byte{byte(ins.OpCode), byte(ins.Dst), byte(ins.Offset), byte(ins.Offset >> 8)}, uint32(ins.Constant)))
		return nil
	}
	_, err := ins.Marshal(to, binary.LittleEndian)
	return err
}

// placeholder returns a well-formed instruction of the same length, to stand for one that is unresolved.
func placeholder(ins asm.Instruction) asm.Instruction {
	if ins.OpCode.IsDWordLoad() {
		return asm.LoadImm(ins.Dst, 0, asm.DWord)
	}
	return asm.FnUnspec.Call()
}

func (l *linker) internal(ins asm.Instruction, at int, starts map[string]int) (asm.Instruction, error) {
	name := ins.Reference()
	if start, ok := starts[name]; ok && ins.IsFunctionReference() {
		ins.Constant = int64(start - at - 1)
		return ins, nil
	}
	index, ok := l.maps[name]
	if !ok || !ins.IsLoadFromMap() {
		return placeholder(ins), fmt.Errorf("%s is neither a map nor a function of this object", name)
	}
	if ins.Src == asm.PseudoMapFD {
		return loadMap(ins.Dst, insn.RefMapIndex, index, 0), nil
	}
	return loadMap(ins.Dst, insn.RefMapIndexValue, index, uint32(ins.Constant>>32)), nil
}

func (l *linker) external(ins asm.Instruction, symbol external) (asm.Instruction, error) {
	option, isOption := l.options[symbol.name]
	switch isAddress := ins.OpCode.IsDWordLoad(); {
	case isAddress && isOption && (option.known || symbol.weak):
		l.optionLoads = append(l.optionLoads, int(option.offset))
		return loadMap(ins.Dst, insn.RefMapIndexValue, l.maps[optionsSection], option.offset), nil
	case isOption:
		l.optionLoads = append(l.optionLoads, -1)
		return placeholder(ins), fmt.Errorf("this machine's kernel gives %s no value of the declared type", symbol.name)
	case isAddress && symbol.weak:
		return asm.LoadImm(ins.Dst, 0, asm.DWord), nil
	}
	return placeholder(ins), abi.Lacks("the object does not define %s, and the engine has no kernel symbols", symbol.name)
}

func loadMap(dst asm.Register, ref insn.Ref, index int, offset uint32) asm.Instruction {
	ins := asm.LoadImm(dst, int64(offset)<<32|int64(index), asm.DWord)
	ins.Src = asm.Register(ref)
	return ins
}
