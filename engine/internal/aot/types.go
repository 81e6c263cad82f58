package aot

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/cilium/ebpf/btf"

	"xtop/engine/internal/object"
)

// types writes the C declarations of BTF types. Each member has the place that it has for the programs, whatever
// the compiler: gaps are spelt out, pointers and enums are numbers, and what C cannot say plainly is bytes.
type types struct {
	prefix  string
	text    strings.Builder
	structs map[btf.Type]cType
	tags    map[string]bool
}

// A cType is what stands before and after a name in its declaration.
type cType struct {
	before, after   string
	size, alignment int
}

func newTypes(prefix string) *types {
	return &types{prefix: prefix, structs: map[btf.Type]cType{}, tags: map[string]bool{prefix + "_thread": true}}
}

var notInIdentifier = regexp.MustCompile(`^[0-9]|[^0-9A-Za-z_]`)

// reserved are words that a member may be called in C, but not in C++ or after the usual headers.
var reserved = strings.Fields(`alignas alignof and and_eq bitand bitor bool catch char8_t char16_t char32_t class co_await co_return co_yield compl
	concept const_cast consteval constexpr constinit decltype default delete dynamic_cast errno explicit export false friend linux mutable
	namespace new noexcept not not_eq nullptr operator or or_eq private protected public reinterpret_cast requires static_assert static_cast
	stderr stdin stdout template this thread_local throw true try typeid typename unix using virtual wchar_t xor xor_eq`)

func identifier(name string) string {
	if slices.Contains(reserved, name) {
		return name + "_"
	}
	return notInIdentifier.ReplaceAllString(name, "_")
}

func unique(name string, taken map[string]bool) string {
	candidate := name
	if taken[name] {
		for n := len(taken); taken[candidate]; n++ {
			candidate = fmt.Sprint(name, "_", n)
		}
	}
	taken[candidate] = true
	return candidate
}

// pointee returns the type that a pointer to a key or a value has. A struct without a name gets the one given.
func (ts *types) pointee(t btf.Type, size uint32, name string) string {
	if t == nil {
		return "void"
	}
	if c := ts.convert(t, name, 0); c.size == int(size) {
		return c.before // of an array, its element
	}
	return "void"
}

func bytesOf(size int) cType { return cType{"uint8_t", fmt.Sprintf("[%d]", size), size, 1} }

func number(size uint32, signed bool) cType {
	if size != 1 && size != 2 && size != 4 && size != 8 {
		return bytesOf(int(size))
	}
	name := fmt.Sprintf("int%d_t", 8*size)
	if !signed {
		name = "u" + name
	}
	return cType{name, "", int(size), int(size)}
}

func (ts *types) convert(t btf.Type, name string, depth int) cType {
	const deepest = 32
	if alias, ok := t.(*btf.Typedef); ok {
		name = alias.Name
	}
	t = btf.UnderlyingType(t)
	if depth < deepest {
		switch t := t.(type) {
		case *btf.Int:
			if t.Name == "char" && t.Size == 1 {
				return cType{"char", "", 1, 1}
			}
			return number(t.Size, t.Encoding == btf.Signed)
		case *btf.Float:
			if name := map[uint32]string{4: "float", 8: "double"}[t.Size]; name != "" {
				return cType{name, "", int(t.Size), int(t.Size)}
			}
		case *btf.Enum:
			return number(t.Size, t.Signed)
		case *btf.Pointer:
			return number(8, false)
		case *btf.Array:
			element := ts.convert(t.Type, name, depth+1)
			return cType{element.before, fmt.Sprintf("[%d]%s", t.Nelems, element.after), int(t.Nelems) * element.size, element.alignment}
		case *btf.Struct:
			return ts.composite(t, "struct", cmp.Or(t.Name, name), int(t.Size), t.Members, depth)
		case *btf.Union:
			return ts.composite(t, "union", cmp.Or(t.Name, name), int(t.Size), t.Members, depth)
		case *btf.Datasec:
			return ts.composite(t, "struct", strings.TrimPrefix(t.Name, ".")+"_variables", int(t.Size), object.Members(t), depth)
		}
	}
	size, _ := btf.Sizeof(t) // 0 if it has none
	return bytesOf(size)
}

func (ts *types) composite(t btf.Type, keyword, name string, size int, members []btf.Member, depth int) cType {
	if known, ok := ts.structs[t]; ok {
		return known
	}
	ts.structs[t] = bytesOf(size) // in case it holds itself
	c := cType{before: keyword + " " + unique(identifier(ts.prefix+"_"+name), ts.tags), size: size}
	b := body{union: keyword == "union", alignment: 1, names: map[string]bool{}}
	for _, m := range members {
		b.add(m, ts.convert(m.Type, name+"_"+m.Name, depth+1), 8*size)
	}
	if b.union && b.widest < 8*size {
		b.end = 0
	}
	b.padTo(8 * size)
	attribute := ""
	if c.alignment = b.alignment; b.packed || size%b.alignment != 0 {
		attribute, c.alignment = " __attribute__((packed))", 1
	}
	fmt.Fprintf(&ts.text, "\n%s {\n%s}%s;\n", c.before, &b.text, attribute)
	ts.structs[t] = c
	return c
}

// A body is the members of a struct or a union. Its offsets are in bits.
type body struct {
	union, packed bool
	text          strings.Builder
	end, widest   int
	alignment     int
	names         map[string]bool
}

func (b *body) add(m btf.Member, c cType, limit int) {
	start, width := int(m.Offset), cmp.Or(int(m.BitfieldSize), 8*c.size)
	if m.BitfieldSize != 0 {
		if c.after != "" || strings.Contains(c.before, " ") || width > 8*c.size {
			return
		}
		c.after = fmt.Sprint(" : ", width)
	}
	if width <= 0 || start+width > limit || b.union && start != 0 || !b.union && start < b.end || m.BitfieldSize == 0 && start%8 != 0 {
		return
	}
	b.padTo(start)
	fmt.Fprintf(&b.text, "    %s %s%s;\n", c.before, unique(identifier(cmp.Or(m.Name, "unnamed")), b.names), c.after)
	b.packed = b.packed || m.BitfieldSize != 0 || start/8%c.alignment != 0
	b.alignment, b.widest = max(b.alignment, c.alignment), max(b.widest, width)
	if b.end = start + width; b.union {
		b.end = limit
	}
}

func (b *body) padTo(start int) {
	gap := func(width int) {
		if width > 0 {
			fmt.Fprintf(&b.text, "    uint8_t : %d;\n", width)
			b.end += width
		}
	}
	gap(min(-b.end&7, start-b.end))
	if whole := (start - b.end) / 8; whole > 0 {
		fmt.Fprintf(&b.text, "    uint8_t %s[%d];\n", unique("padding", b.names), whole)
		b.end += 8 * whole
	}
	gap(start - b.end)
}
