package object

import (
	"fmt"
	"reflect"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/btf"
)

// LayoutChange says how one definition of a map differs from another in what its bytes mean, or returns "".
func LayoutChange(was, is *ebpf.MapSpec) string {
	switch {
	case was.Type != is.Type:
		return fmt.Sprintf("its type was %v and is %v", was.Type, is.Type)
	case was.MaxEntries != is.MaxEntries:
		return fmt.Sprintf("its max_entries was %d and is %d", was.MaxEntries, is.MaxEntries)
	case was.KeySize != is.KeySize:
		return fmt.Sprintf("its key had %d bytes and has %d", was.KeySize, is.KeySize)
	case was.ValueSize != is.ValueSize:
		return fmt.Sprintf("its value had %d bytes and has %d", was.ValueSize, is.ValueSize)
	}
	seen := comparison{}
	if part := seen.differ("key", was.Key, is.Key); part != "" {
		return part + " has another name, place or type"
	}
	if part := seen.differ("value", was.Value, is.Value); part != "" {
		return part + " has another name, place or type"
	}
	return ""
}

// A comparison holds the pairs of types that have been met, since types may be shared or circular.
type comparison map[[2]btf.Type]bool

// differ returns the path of the first part of two types that is not the same, or "".
func (seen comparison) differ(path string, a, b btf.Type) string {
	const longestPath = 1024
	if a == nil || b == nil || seen[[2]btf.Type{a, b}] || len(path) > longestPath {
		return ""
	}
	seen[[2]btf.Type{a, b}] = true
	a, b = btf.UnderlyingType(a), btf.UnderlyingType(b)
	sizeA, _ := btf.Sizeof(a) // 0 if it has none
	sizeB, _ := btf.Sizeof(b)
	if reflect.TypeOf(a) != reflect.TypeOf(b) || sizeA != sizeB {
		return path
	}
	if array, ok := a.(*btf.Array); ok {
		return seen.differ(path+"[]", array.Type, b.(*btf.Array).Type)
	}
	was, is := Members(a), Members(b)
	for i, m := range was {
		if i == len(is) || m.Name != is[i].Name || m.Offset != is[i].Offset || m.BitfieldSize != is[i].BitfieldSize {
			return path + "." + m.Name
		}
		if part := seen.differ(path+"."+m.Name, m.Type, is[i].Type); part != "" {
			return part
		}
	}
	if len(is) > len(was) {
		return path + "." + is[len(was)].Name
	}
	return ""
}

// Members returns those of a struct or a union, or the variables of a section.
func Members(t btf.Type) (all []btf.Member) {
	switch t := t.(type) {
	case *btf.Struct:
		return t.Members
	case *btf.Union:
		return t.Members
	case *btf.Datasec:
		for _, v := range t.Vars {
			if declared, ok := v.Type.(*btf.Var); ok {
				all = append(all, btf.Member{Name: declared.Name, Type: declared.Type, Offset: btf.Bits(8 * v.Offset)})
			}
		}
	}
	return all
}
