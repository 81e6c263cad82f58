package python

import "sort"

// text says which machine code is the interpreter's.
type text struct {
	own       []span // in order of address
	evaluator []span // _PyEval_EvalFrameDefault, and the parts that the compiler split off
}

func (t *text) owns(pc uint64) bool {
	i := sort.Search(len(t.own), func(i int) bool { return t.own[i].addr > pc })
	return i > 0 && t.own[i-1].contains(pc) || t.evaluates(pc)
}

func (t *text) evaluates(pc uint64) bool {
	for _, s := range t.evaluator {
		if s.contains(pc) {
			return true
		}
	}
	return false
}
