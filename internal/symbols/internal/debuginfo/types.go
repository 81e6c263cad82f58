package debuginfo

import (
	"cmp"
	"debug/dwarf"
)

const (
	maxTypeChain = 32 // of typedefs and qualifiers, and of unnamed members inside each other
	maxMembers   = 4096
)

// Kind says how the bytes of a type are read.
type Kind uint8

// The kinds of type.
const (
	Opaque Kind = iota // also a bit field, and a type that is not described
	Signed
	Unsigned
	Float
	Pointer
	Struct // also a union or a class
	Array
)

// A Type is the layout of a variable, without its typedefs and qualifiers.
type Type struct {
	Kind Kind
	Size uint64
	// Lengths are an array's, outermost first. One that is not known is 0.
	Lengths []uint64

	reader *Reader
	unit   *unit
	entry  entry
}

// A Member is a field of a struct.
type Member struct {
	Name   string
	Offset uint64
	Type   Type
}

// TypeAt returns the type of the variable at addr, which is Opaque if there is none. The first call reads every unit.
func (r *Reader) TypeAt(addr uint64) Type {
	defer r.begin()()
	if r.variables == nil {
		r.variables = r.data.indexVariables()
		*r.data.steps = 0
	}
	offset, known := r.variables[addr]
	if !known {
		return Type{}
	}
	u, e := r.data.unitHolding(offset).entryAt(offset)
	for i := 0; u != nil && !e.has(typeOf) && i < maxOriginChain; i++ {
		u, e = u.follow(e.fields[origin])
	}
	return r.typeOf(u, e, 0)
}

// begin starts a question, with a full allowance of steps.
func (r *Reader) begin() (end func()) {
	r.mu.Lock()
	*r.data.steps = 0
	return r.mu.Unlock
}

func (d *data) indexVariables() map[uint64]uint64 {
	variables := map[uint64]uint64{}
	for _, offset := range d.unitOffsets() {
		u := d.readUnit(offset, false)
		if u == nil {
			continue
		}
		var e entry
		for c := d.info.at(u.body); u.next(&c, &e) && len(variables) < maxSpans; {
			if e.tag != dwarf.TagVariable {
				continue
			}
			if addr, ok := u.constantOf(e.fields[location]); ok && addr != 0 {
				variables[addr] = cmp.Or(variables[addr], e.offset)
			}
		}
	}
	return variables
}

// constantOf evaluates an expression that is only an address, or only an offset.
func (u *unit) constantOf(v value) (n uint64, ok bool) {
	const opAddr, opPlusConstant, opAddrIndex, opGNUAddrIndex = 0x03, 0x23, 0xa1, 0xfb
	if v.form != formExprloc && v.form != formBlock1 {
		return 0, false
	}
	c := u.data.info.at(v.number)
	length := blockLength(&c, v.form)
	end := c.offset() + length
	switch c.byte() {
	case opAddr:
		n = c.fixed(u.addressSize)
	case opAddrIndex, opGNUAddrIndex:
		n = u.address(value{formAddrx, c.unsigned()})
	case opPlusConstant:
		n = c.unsigned()
	default:
		return 0, false
	}
	return n, c.ok() && c.offset() == end
}

// entryAt returns a nil unit if there is no such entry, or u is nil.
func (u *unit) entryAt(offset uint64) (*unit, entry) {
	var e entry
	if u == nil {
		return nil, e
	}
	if c := u.data.info.at(offset); !u.next(&c, &e) {
		return nil, entry{}
	}
	return u, e
}

func (u *unit) follow(reference value) (*unit, entry) {
	other, offset := u.target(reference)
	return other.entryAt(offset)
}

func (u *unit) eachChild(parent entry, use func(entry)) {
	c, e := u.data.info.at(parent.offset), entry{}
	if !u.next(&c, &e) || !e.children {
		return
	}
	for u.next(&c, &e) && e.tag != 0 {
		use(e)
		u.skipChildren(&c, &e)
	}
}

func (e *entry) constant(f field) uint64 {
	if e.fields[f].form != formUdata {
		return 0
	}
	return e.fields[f].number
}

// typeOf returns the type that an entry refers to.
func (r *Reader) typeOf(u *unit, of entry, depth int) Type {
	if u == nil || depth > maxTypeChain {
		return Type{}
	}
	u, e := u.follow(of.fields[typeOf])
	t := Type{Size: e.constant(byteSize), reader: r, unit: u, entry: e}
	switch e.tag {
	case dwarf.TagTypedef, dwarf.TagConstType, dwarf.TagVolatileType, dwarf.TagRestrictType, dwarf.TagAtomicType:
		return r.typeOf(u, e, depth+1)
	case dwarf.TagBaseType:
		t.Kind = kindOfEncoding[e.constant(baseEncoding)]
	case dwarf.TagEnumerationType:
		t.Kind = cmp.Or(r.typeOf(u, e, depth+1).Kind, Signed)
	case dwarf.TagPointerType, dwarf.TagReferenceType:
		t.Kind, t.Size = Pointer, uint64(u.addressSize)
	case dwarf.TagStructType, dwarf.TagClassType, dwarf.TagUnionType:
		t.Kind = Struct
	case dwarf.TagArrayType:
		t.Kind, t.Size = Array, r.typeOf(u, e, depth+1).Size
		u.eachChild(e, func(bounds entry) {
			length := bounds.constant(elementCount)
			if bounds.fields[upperBound].form == formUdata {
				length = bounds.constant(upperBound) + 1
			}
			if bounds.tag == dwarf.TagSubrangeType && len(t.Lengths) < maxTypeChain {
				t.Lengths, t.Size = append(t.Lengths, length), t.Size*length
			}
		})
		if len(t.Lengths) == 0 {
			t.Kind = Opaque
		}
	default:
	}
	return t
}

// By DW_ATE number: boolean, float, signed, signed char, unsigned, unsigned char, UTF.
var kindOfEncoding = map[uint64]Kind{2: Unsigned, 4: Float, 5: Signed, 6: Signed, 7: Unsigned, 8: Unsigned, 0x10: Unsigned}

// Element returns what a pointer points to, or what an array holds.
func (t Type) Element() Type {
	defer t.reader.begin()()
	element := t.reader.typeOf(t.unit, t.entry, 0)
	if len(t.Lengths) < 2 {
		return element
	}
	t.Lengths, t.Size = t.Lengths[1:], element.Size
	for _, length := range t.Lengths {
		t.Size *= length
	}
	return t
}

// Members returns a struct's fields, with those of its base classes and unnamed members in their place.
func (t Type) Members() []Member {
	defer t.reader.begin()()
	return t.appendMembers(nil, 0, 0)
}

func (t Type) appendMembers(members []Member, base uint64, depth int) []Member {
	t.unit.eachChild(t.entry, func(e entry) {
		if e.tag != dwarf.TagMember && e.tag != dwarf.TagInheritance || e.has(declaration) || len(members) >= maxMembers {
			return
		}
		offset, fixed := t.unit.constantOf(e.fields[memberOffset])
		if form := e.fields[memberOffset].form; form == 0 || form == formUdata {
			offset, fixed = e.constant(memberOffset), true
		}
		m := Member{t.unit.text(e.fields[name], t.unit.data.info), base + offset, t.reader.typeOf(t.unit, e, 0)}
		if e.has(bitSize) {
			m.Type = Type{}
		}
		switch {
		case !fixed: // a virtual base
		case m.Name != "":
			members = append(members, m)
		case m.Type.Kind == Struct && depth < maxTypeChain:
			members = m.Type.appendMembers(members, m.Offset, depth+1)
		}
	})
	return members
}
