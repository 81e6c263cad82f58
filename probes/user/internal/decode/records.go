package decode

import (
	"bytes"
	"debug/dwarf"
	"debug/elf"
	"encoding/json"
	"regexp"
	"slices"
	"strings"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/btf"
)

// Records decodes what an object puts in its rings. A ring rarely declares its records' type, so that is mostly told
// by size, among the structs of the object's BTF and, since BTF leaves out those of local variables, of its DWARF.
type Records struct{ structs []*btf.Struct }

var likelyRecord = regexp.MustCompile(`(?i)event|record|sample|data|msg|message`)

// NewRecords reads the types of an object, which need have none.
func NewRecords(object []byte, spec *ebpf.CollectionSpec) *Records {
	r := &Records{}
	stored := map[string]bool{} // the types of keys and values, which are records only if their names say so
	for _, m := range spec.Maps {
		for _, t := range []btf.Type{m.Key, m.Value} {
			if t != nil {
				stored[btf.UnderlyingType(t).TypeName()] = true
			}
		}
	}
	add := func(s *btf.Struct) {
		context := strings.HasSuffix(s.Name, "pt_regs") || strings.HasPrefix(s.Name, "trace_") || strings.HasPrefix(s.Name, "__bpf_")
		known := slices.ContainsFunc(r.structs, func(other *btf.Struct) bool { return other.Name == s.Name })
		if s.Name != "" && !context && !known && (!stored[s.Name] || likelyRecord.MatchString(s.Name)) {
			r.structs = append(r.structs, s)
		}
	}
	if spec.Types != nil {
		for t, err := range spec.Types.All() {
			if s, ok := t.(*btf.Struct); ok && err == nil {
				add(s)
			}
		}
	}
	for _, s := range localStructs(object) {
		add(s)
	}
	return r
}

// Decode spells a record of a ring. padding is how many bytes may have been added to it.
func (r *Records) Decode(ring *ebpf.MapSpec, record []byte, padding int) json.RawMessage {
	fits := func(size int) bool { return size <= len(record) && len(record) <= size+padding }
	if ring.Type == ebpf.RingBuf && ring.Value != nil && fits(sizeOf(ring.Value)) {
		return Value(ring.Value, record[:sizeOf(ring.Value)])
	}
	found := slices.DeleteFunc(slices.Clone(r.structs), func(s *btf.Struct) bool { return !fits(int(s.Size)) })
	if len(found) > 1 {
		found = slices.DeleteFunc(found, func(s *btf.Struct) bool { return !likelyRecord.MatchString(s.Name) })
	}
	if len(found) == 1 {
		return Value(found[0], record[:found[0].Size])
	}
	return Untyped(record)
}

// localStructs returns the structs that variables are, or point to. DWARF that is missing or malformed has none.
func localStructs(object []byte) (structs []*btf.Struct) {
	defer func() { _ = recover() }() // debug/dwarf is not made for hostile input
	file, err := elf.NewFile(bytes.NewReader(object))
	if err != nil {
		return nil
	}
	// debug/elf cannot relocate BPF, and need not: each offset is stored in place.
	section := func(name string) (data []byte) {
		if s := file.Section(name); s != nil && s.Flags&elf.SHF_COMPRESSED == 0 {
			data, _ = s.Data()
		}
		return data
	}
	data, err := dwarf.New(section(".debug_abbrev"), nil, nil, section(".debug_info"), nil, nil, nil, section(".debug_str"))
	if err != nil {
		return nil
	}
	for _, name := range []string{".debug_str_offsets", ".debug_line_str", ".debug_addr", ".debug_rnglists"} {
		_ = data.AddSection(name, section(name)) // never fails
	}
	c := converter{}
	for entries := data.Reader(); ; {
		entry, err := entries.Next()
		if entry == nil || err != nil {
			return structs
		}
		offset, typed := entry.Val(dwarf.AttrType).(dwarf.Offset)
		if entry.Tag != dwarf.TagVariable || !typed {
			continue
		}
		t, _ := data.Type(offset)
		if pointer, ok := t.(*dwarf.PtrType); ok {
			t = pointer.Type
		}
		if s, ok := c.convert(t).(*btf.Struct); ok {
			structs = append(structs, s)
		}
	}
}

type converter map[dwarf.Type]btf.Type

func (c converter) convert(t dwarf.Type) btf.Type {
	if t == nil {
		return &btf.Void{}
	}
	if c[t] == nil {
		c[t] = &btf.Void{} // for a type that holds itself
		c[t] = c.convertNew(t)
	}
	return c[t]
}

func (c converter) convertNew(t dwarf.Type) btf.Type {
	name, size := t.Common().Name, uint32(t.Common().ByteSize)
	switch t := t.(type) {
	case *dwarf.QualType:
		return c.convert(t.Type)
	case *dwarf.TypedefType:
		inner := c.convert(t.Type)
		if s, ok := inner.(*btf.Struct); ok && s.Name == "" {
			s.Name = name
		}
		return inner
	case *dwarf.IntType, *dwarf.CharType:
		return &btf.Int{Name: name, Size: size, Encoding: btf.Signed}
	case *dwarf.UintType, *dwarf.UcharType:
		return &btf.Int{Name: name, Size: size}
	case *dwarf.BoolType:
		return &btf.Int{Name: name, Size: size, Encoding: btf.Bool}
	case *dwarf.FloatType:
		return &btf.Float{Size: size}
	case *dwarf.PtrType:
		return &btf.Pointer{Target: &btf.Void{}}
	case *dwarf.ArrayType:
		return &btf.Array{Type: c.convert(t.Type), Nelems: uint32(max(t.Count, 0))}
	case *dwarf.EnumType:
		enum := &btf.Enum{Size: size}
		for _, v := range t.Val {
			enum.Values, enum.Signed = append(enum.Values, btf.EnumValue{Name: v.Name, Value: uint64(v.Val)}), enum.Signed || v.Val < 0
		}
		return enum
	case *dwarf.StructType:
		var members []btf.Member
		for _, f := range t.Field {
			members = append(members, btf.Member{
				Name: f.Name, Type: c.convert(f.Type), Offset: btf.Bits(8*f.ByteOffset + f.DataBitOffset), BitfieldSize: btf.Bits(f.BitSize),
			})
			if f.BitSize > 0 && f.ByteSize > 0 { // the older form counts from the top of the field's unit
				members[len(members)-1].Offset = btf.Bits(8*(f.ByteOffset+f.ByteSize) - f.BitOffset - f.BitSize)
			}
		}
		if t.Kind == "union" {
			return &btf.Union{Size: size, Members: members}
		}
		return &btf.Struct{Name: t.StructName, Size: size, Members: members}
	}
	return &btf.Void{}
}
