package emit

import "errors"

// A Label is a place in a Buffer.
type Label int

// An Encoder appends to code an instruction that refers to the address distance bytes from its own start, in its near
// or its far form, and reports whether that form reaches. The length of a form must not depend on the distance.
type Encoder func(code []byte, distance int, far bool) (_ []byte, reaches bool)

// A Buffer collects machine code in which the lengths of references to labels are still open.
type Buffer struct {
	fixed  []byte // all but the references
	refs   []reference
	labels []place
	before []int // the total length of the first i references, as last laid out
}

// A place comes after so many fixed bytes and so many references. With refs at afterText it is an offset past the end.
type place struct{ fixed, refs int }

const afterText = -1

type reference struct {
	fixed  int
	label  Label
	encode Encoder
	far    bool
}

// Bytes appends code.
func (b *Buffer) Bytes(code ...byte) { b.fixed = append(b.fixed, code...) }

// Refer appends an instruction that refers to a label.
func (b *Buffer) Refer(label Label, encode Encoder) {
	b.refs = append(b.refs, reference{fixed: len(b.fixed), label: label, encode: encode})
}

// NewLabel returns a label that has yet to be bound.
func (b *Buffer) NewLabel() Label {
	b.labels = append(b.labels, place{})
	return Label(len(b.labels) - 1)
}

// Bind puts a label at the current end of the code.
func (b *Buffer) Bind(label Label) { b.labels[label] = place{len(b.fixed), len(b.refs)} }

func (b *Buffer) bindAfter(label Label, offset int) { b.labels[label] = place{offset, afterText} }

// maxPasses bounds the work on a chain of jumps in which each one that grows pushes the next out of reach.
const maxPasses = 16

// finish starts every reference near, and makes far those that do not reach until all do.
func (b *Buffer) finish() ([]byte, error) {
	for pass := 1; ; pass++ {
		code, missed := b.assemble()
		if len(missed) == 0 {
			return code, nil
		}
		for _, ref := range missed {
			if ref.far {
				return nil, errors.New("the program's machine code is too long for its jumps")
			}
			ref.far = true
		}
		if pass == maxPasses {
			for i := range b.refs {
				b.refs[i].far = true
			}
		}
	}
}

// offset returns where a label in the code is, once that has been laid out.
func (b *Buffer) offset(label Label) int {
	return b.labels[label].fixed + b.before[b.labels[label].refs]
}

// assemble lays the code out with the forms chosen so far, and returns the references that do not reach.
func (b *Buffer) assemble() (code []byte, missed []*reference) {
	b.before = make([]int, len(b.refs)+1)
	for i, ref := range b.refs {
		code, _ = ref.encode(code[:0], 0, ref.far)
		b.before[i+1] = b.before[i] + len(code)
	}
	end := (len(b.fixed) + b.before[len(b.refs)] + 7) &^ 7

	code = make([]byte, 0, end)
	copied := 0
	for i := range b.refs {
		ref := &b.refs[i]
		code, copied = append(code, b.fixed[copied:ref.fixed]...), ref.fixed
		target := b.labels[ref.label]
		address := end + target.fixed
		if target.refs != afterText {
			address = b.offset(ref.label)
		}
		var reaches bool
		if code, reaches = ref.encode(code, address-len(code), ref.far); !reaches {
			missed = append(missed, ref)
		}
	}
	return append(code, b.fixed[copied:]...)[:end], missed
}
