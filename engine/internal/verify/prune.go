package verify

import "slices"

func sameCalls(a, b *state) bool {
	return len(a.references) == len(b.references) &&
		slices.EqualFunc(a.frames, b.frames, func(f, g frame) bool { return f.entry == g.entry && f.caller == g.caller })
}

// covers reports whether what was proved from the finished checkpoint old also holds from s.
func covers(old, s *state) bool {
	if !sameCalls(old, s) {
		return false
	}
	m := match{old: old, s: s}
	for depth, f := range slices.Backward(old.frames) {
		for i, c := range f.cells {
			if c.value != nil && c.origin.need != unused && !m.cell(c, s.frames[depth].cell(i)) {
				return false
			}
		}
	}
	return true
}

type match struct {
	old, s *state
	ids    [][2]int // of old, and of s
}

func (m *match) cell(old, c cell) bool {
	switch {
	case c.value == nil || c.blank&^old.blank != 0:
		return false
	case old.kind == number && old.origin.need < precise:
		return true
	case old.kind == number:
		_, constant := old.set.Constant()
		return old.set.Contains(c.bits()) && (constant || m.copies(old.id, c.id))
	}
	was, is := old.referent, c.referent
	was.reference, is.reference = m.old.referenceIndex(was.reference), m.s.referenceIndex(is.reference)
	return was == is && old.nullable == c.nullable && old.set.Contains(c.set) && (!old.nullable || m.copies(old.id, c.id))
}

// copies reports whether cells that were copies of each other still are.
func (m *match) copies(old, id int) bool {
	if old == 0 {
		return true
	}
	for _, pair := range m.ids {
		if pair[0] == old {
			return id != 0 && pair[1] == id
		}
	}
	m.ids = append(m.ids, [2]int{old, id})
	return true
}

// inheritNeeds tells the checkpoints before s what the rest of its path, which old stands for, would have needed.
func inheritNeeds(old, s *state) {
	for depth, f := range old.frames {
		for i, c := range f.cells {
			if c.value != nil {
				s.frames[depth].cell(i).origin.require(c.origin.need)
			}
		}
	}
}

// repeats reports whether a loop has come round to the same state. It only hastens a refusal.
func repeats(old, s *state) bool {
	same := func(a, b cell) bool {
		if a.value == nil || b.value == nil {
			return a.value == b.value
		}
		return a.set == b.set && a.referent == b.referent && a.nullable == b.nullable
	}
	return sameCalls(old, s) &&
		slices.EqualFunc(old.frames, s.frames, func(f, g frame) bool { return slices.EqualFunc(f.cells, g.cells, same) })
}
