package debuginfo

import (
	"cmp"
	"debug/dwarf"
	"iter"
	"strings"
)

const (
	maxInlineDepth = 256
	maxOriginChain = 8
)

func (u *unit) indexFunctions() []span[uint64] {
	var spans []span[uint64]
	var e entry
	for c := u.data.info.at(u.body); u.next(&c, &e); {
		if e.tag == dwarf.TagSubprogram {
			spans = u.appendSpans(spans, &e, e.offset)
		}
	}
	u.items += len(spans)
	return sortSpans(spans)
}

// scopesAt returns the function that holds addr, and then the calls inlined into it there, outermost first.
func (u *unit) scopesAt(addr uint64) []entry {
	offset, ok := covering(u.functions(), addr)
	c := u.data.info.at(offset)
	var e entry
	if !ok || !u.next(&c, &e) {
		return nil
	}
	scopes := []entry{e}
	// depth counts the blocks entered within the innermost scope found so far. Its end ends the search.
	for depth, open := 0, e.children; open && len(scopes) < maxInlineDepth && u.next(&c, &e); {
		switch {
		case e.tag == 0:
			depth, open = depth-1, depth > 0
		case e.tag == dwarf.TagInlinedSubroutine && u.holds(&e, addr):
			scopes, depth, open = append(scopes, e), 0, e.children
		case e.tag == dwarf.TagLexDwarfBlock && e.children: // gcc's ranges for a block may miss those of its calls
			depth++
		default:
			u.skipChildren(&c, &e)
		}
	}
	return scopes
}

func (u *unit) skipChildren(c *cursor, parent *entry) {
	if !parent.children {
		return
	}
	if next := parent.fields[sibling]; next.form == formRefUdata {
		c.seek(u.offset + next.number)
		return
	}
	var e entry
	for depth := 1; depth > 0 && u.next(c, &e); {
		if e.tag == 0 {
			depth--
		} else if e.children {
			depth++
		}
	}
}

// functionName follows a function's entry to its declaration. It prefers a mangled name, which has the scope.
func (u *unit) functionName(e entry) (plain string) {
	for range maxOriginChain {
		if linked := u.text(e.fields[linkageName], u.data.info); strings.HasPrefix(linked, "_Z") || strings.HasPrefix(linked, "_R") {
			return linked
		}
		plain = cmp.Or(plain, u.text(e.fields[name], u.data.info))
		var offset uint64
		if u, offset = u.target(e.fields[origin]); u == nil {
			break
		}
		if c := u.data.info.at(offset); !u.next(&c, &e) {
			break
		}
	}
	return plain
}

func (u *unit) holds(e *entry, addr uint64) bool {
	for low, high := range u.addressRanges(e) {
		if low <= addr && addr < high {
			return true
		}
	}
	return false
}

func (u *unit) appendSpans(spans []span[uint64], e *entry, value uint64) []span[uint64] {
	for low, high := range u.addressRanges(e) {
		if low < high && len(spans) < maxSpans && u.data.IsCode(low) {
			spans = append(spans, span[uint64]{low, high, value})
		}
	}
	return spans
}

func (u *unit) addressRanges(e *entry) iter.Seq2[uint64, uint64] {
	return func(yield func(low, high uint64) bool) {
		switch list := e.fields[rangeList]; {
		case list.form == formRnglistx:
			base := u.root.fields[rangeListsBase].number
			u.readRangeList(base+u.data.rangeLists.element(base, list.number, u.offsetSize), yield)
		case list.form != 0 && u.version >= 5:
			u.readRangeList(list.number, yield)
		case list.form != 0:
			u.readOldRangeList(list.number, yield)
		case e.has(lowPC) && e.has(highPC):
			low, high := u.address(e.fields[lowPC]), u.address(e.fields[highPC])
			if e.fields[highPC].form == formUdata {
				high += low
			}
			yield(low, high)
		}
	}
}

func (u *unit) readOldRangeList(offset uint64, yield func(low, high uint64) bool) {
	base, selectsBase := u.address(u.root.fields[lowPC]), ^uint64(0)>>(64-8*u.addressSize)
	for c := u.data.ranges.at(offset); ; {
		low, high := c.fixed(u.addressSize), c.fixed(u.addressSize)
		if low == selectsBase && c.ok() {
			base = high
		} else if low|high == 0 || !c.ok() || !yield(base+low, base+high) {
			return
		}
	}
}

func (u *unit) readRangeList(offset uint64, yield func(low, high uint64) bool) {
	const baseIndex, indexIndex, indexLength, offsetPair, baseAddress, startEnd, startLength = 1, 2, 3, 4, 5, 6, 7
	indexed := func(index uint64) uint64 { return u.address(value{formAddrx, index}) }
	base := u.address(u.root.fields[lowPC])
	for c := u.data.rangeLists.at(offset); c.ok(); {
		var low, high uint64
		switch c.byte() {
		case baseIndex:
			base = indexed(c.unsigned())
		case baseAddress:
			base = c.fixed(u.addressSize)
		case indexIndex:
			low, high = indexed(c.unsigned()), indexed(c.unsigned())
		case indexLength:
			low = indexed(c.unsigned())
			high = low + c.unsigned()
		case offsetPair:
			if low, high = base+c.unsigned(), base+c.unsigned(); base != 0 && !u.data.IsCode(base) {
				continue // offsets into discarded code
			}
		case startEnd:
			low, high = c.fixed(u.addressSize), c.fixed(u.addressSize)
		case startLength:
			low = c.fixed(u.addressSize)
			high = low + c.unsigned()
		default:
			return
		}
		if low < high && !yield(low, high) {
			return
		}
	}
}
