package debuginfo

import (
	"debug/dwarf"
	"sync"
)

const maxAbbreviatedFields = 1 << 16 // in one unit's table

// A field is an attribute that this package uses.
type field uint8

const (
	ignored field = iota
	sibling
	name
	linkageName
	origin
	lowPC
	highPC
	rangeList
	callFile
	callLine
	lineTableOffset
	compileDir
	strOffsetsBase
	addrBase
	rangeListsBase
	typeOf
	location
	byteSize
	bitSize
	baseEncoding
	memberOffset
	elementCount
	upperBound
	declaration
	fieldCount
)

var fieldOf = map[dwarf.Attr]field{
	dwarf.AttrSibling: sibling, dwarf.AttrName: name, dwarf.AttrLinkageName: linkageName,
	dwarf.AttrAbstractOrigin: origin, dwarf.AttrSpecification: origin,
	dwarf.AttrLowpc: lowPC, dwarf.AttrHighpc: highPC, dwarf.AttrRanges: rangeList,
	dwarf.AttrCallFile: callFile, dwarf.AttrCallLine: callLine,
	dwarf.AttrStmtList: lineTableOffset, dwarf.AttrCompDir: compileDir,
	dwarf.AttrStrOffsetsBase: strOffsetsBase, dwarf.AttrAddrBase: addrBase, dwarf.AttrRnglistsBase: rangeListsBase,
	dwarf.AttrType: typeOf, dwarf.AttrLocation: location, dwarf.AttrByteSize: byteSize, dwarf.AttrBitSize: bitSize,
	dwarf.AttrEncoding: baseEncoding, dwarf.AttrDataMemberLoc: memberOffset, dwarf.AttrCount: elementCount,
	dwarf.AttrUpperBound: upperBound, dwarf.AttrDeclaration: declaration,
	0x2007: linkageName, // DW_AT_MIPS_linkage_name
	0x2133: addrBase,    // DW_AT_GNU_addr_base
}

// An entry is a node of a unit's tree. One with tag 0 ends a list of children.
type entry struct {
	offset   uint64
	tag      dwarf.Tag
	children bool
	fields   [fieldCount]value
}

func (e *entry) has(f field) bool { return e.fields[f].form != 0 }

// An abbreviation is the layout of the entries that start with its code.
type abbreviation struct {
	tag      dwarf.Tag
	children bool
	specs    []fieldSpec
}

type fieldSpec struct {
	field    field
	form     form
	constant int32 // of formImplicitConst; the numbers that matter are small
}

type unit struct {
	data *data
	encoding
	offset, body, end uint64 // of the header, of the root's first child, and of the next unit
	abbreviations     map[uint64]abbreviation
	root              entry

	functions func() []span[uint64] // to the offset of the function's entry
	lines     func() *lineTable
	items     int // in its tables so far
}

// weight estimates the bytes that u, which may be nil, holds.
func (u *unit) weight() int {
	const fixed, perItem = 4096, 48
	if u == nil {
		return fixed
	}
	return fixed + perItem*u.items
}

// readUnit reads a unit's header and root, or returns nil. With rootOnly, no other entry can be read.
func (d *data) readUnit(offset uint64, rootOnly bool) *unit {
	const typeUnit, skeletonUnit, splitUnit, splitTypeUnit = 2, 4, 5, 6
	u := &unit{data: d, offset: offset}
	c := d.info.at(offset)
	u.end, u.offsetSize = c.initialLength()
	var abbreviations uint64
	switch u.version = uint16(c.fixed(2)); u.version {
	case 2, 3, 4:
		abbreviations, u.addressSize = c.fixed(u.offsetSize), c.byte()
	case 5:
		kind := c.byte()
		u.addressSize, abbreviations = c.byte(), c.fixed(u.offsetSize)
		switch kind {
		case typeUnit, splitTypeUnit:
			return nil
		case skeletonUnit, splitUnit:
			c.skip(8)
		}
	}
	if u.addressSize != 4 && u.addressSize != 8 {
		return nil
	}
	var only uint64
	if peek := c; rootOnly {
		only = peek.unsigned()
	}
	u.abbreviations = readAbbreviations(d.abbrev.at(abbreviations), only)
	if !u.next(&c, &u.root) {
		return nil
	}
	u.body = c.offset()
	for _, a := range u.abbreviations {
		u.items += 2 + len(a.specs)/4
	}
	u.functions, u.lines = sync.OnceValue(u.indexFunctions), sync.OnceValue(u.readLineTable)
	return u
}

// readAbbreviations reads a table, or only one code of it unless that is 0.
func readAbbreviations(c cursor, only uint64) map[uint64]abbreviation {
	table := map[uint64]abbreviation{}
	for total := 0; total < maxAbbreviatedFields; total++ {
		code := c.unsigned()
		if code == 0 || !c.ok() {
			break
		}
		wanted := only == 0 || code == only
		a := abbreviation{tag: dwarf.Tag(c.unsigned()), children: c.byte() != 0}
		for ; c.ok() && total < maxAbbreviatedFields; total++ {
			attr, spec := dwarf.Attr(c.unsigned()), fieldSpec{form: form(c.unsigned())}
			if attr == 0 && spec.form == 0 {
				break
			}
			if spec.form == formImplicitConst {
				spec.constant = int32(c.signed())
			}
			if wanted {
				spec.field = fieldOf[attr]
				a.specs = append(a.specs, spec)
			}
		}
		if wanted {
			table[code] = a
		}
		if code == only {
			break
		}
	}
	return table
}

// next reads the entry at c, and reports false at the unit's end or on damage.
func (u *unit) next(c *cursor, e *entry) bool {
	*e = entry{offset: c.offset()}
	if e.offset >= u.end {
		return false
	}
	code := c.unsigned()
	if code == 0 {
		return c.ok()
	}
	a, ok := u.abbreviations[code]
	e.tag, e.children = a.tag, a.children
	for _, spec := range a.specs {
		if spec.form == formImplicitConst {
			e.fields[spec.field] = value{formUdata, uint64(spec.constant)}
		} else {
			e.fields[spec.field] = u.read(c, spec.form)
		}
	}
	*u.data.steps += len(a.specs)
	return ok && c.ok()
}
