package unwind

import (
	"debug/elf"
	"sync"
	"sync/atomic"

	"xtop/internal/elffile"
	"xtop/internal/gotab"
	"xtop/internal/unwind/internal/cfi"
	"xtop/internal/unwind/internal/hotspot"
)

const (
	// A table keeps the rules of the addresses that it saw last, in two generations of this many.
	cachedRules = 16 << 10

	maxCompressedFrames = 64 << 20 // a compressed .debug_frame is held in memory
)

// A Table finds the unwind rules of one file, or of one region of generated code. It reads only what is asked for,
// and is safe for concurrent use.
type Table struct {
	id    atomic.Uint64 // never 0
	file  *elffile.File // nil for generated code
	read  cfi.Reader
	jvm   *hotspot.VM
	hooks func(addr uint64) rule // for the code of the engine's hooks

	cacheMu       sync.RWMutex
	recent, older map[site]rule

	mu       sync.Mutex // serialises the reading of rules, without holding up walks that hit the cache
	opened   bool
	sections []func() *cfi.Section
	golang   *gotab.Table
	machO    *machOTable // nil for ELF
}

var tables atomic.Uint64

// A site is an address, shifted left, and whether it was returned to rather than interrupted.
type site uint64

func siteOf(addr uint64, returned bool) site {
	if returned {
		return site(addr<<1 | 1)
	}
	return site(addr << 1)
}

// NewTable returns the table of a file, which must stay open.
func NewTable(f *elffile.File) *Table {
	t := newTable(f)
	t.file = f
	return t
}

func newTable(m Memory) *Table {
	t := &Table{read: readerOf(m), recent: map[site]rule{}}
	t.id.Store(tables.Add(1))
	return t
}

func readerOf(m Memory) cfi.Reader {
	return func(b []byte, addr uint64) int {
		n, _ := m.ReadMemory(b, addr)
		return n
	}
}

func (t *Table) rule(addr uint64, returned bool) rule {
	key := siteOf(addr, returned)
	t.cacheMu.RLock()
	r, ok := t.recent[key]
	t.cacheMu.RUnlock()
	if ok {
		return r
	}

	t.mu.Lock()
	defer t.mu.Unlock()
	if r, ok = t.older[key]; !ok {
		r = t.derive(addr, returned)
	}
	t.cacheMu.Lock()
	defer t.cacheMu.Unlock()
	if len(t.recent) >= cachedRules {
		t.older, t.recent = t.recent, map[site]rule{}
	}
	t.recent[key] = r
	return r
}

func (t *Table) derive(addr uint64, returned bool) rule {
	if t.hooks != nil {
		return t.hooks(addr)
	}
	if t.file == nil {
		return t.generatedRule(addr, returned)
	}
	if t.file.Machine != machine || t.file.Class != elf.ELFCLASS64 {
		return rule{}
	}
	t.open()
	code := readAround(t.read, addr)
	if code.inSignalReturn(returned) {
		return rule{kind: ruleSignalContext, flags: signalFrame | interrupter | switches}
	}
	if returned && code.endsContext() {
		return rule{kind: ruleRoot, flags: planted}
	}
	r, ok := t.described(addr, returned)
	if !ok {
		r = t.undescribed(&code, addr, returned)
	}
	if !returned && r.returnsByLink() && code.followsClone() {
		r.kind = ruleCloned
	}
	if code.followsCall() {
		r.flags |= afterCall
	}
	return r
}

func (t *Table) described(addr uint64, returned bool) (rule, bool) {
	if returned {
		addr-- // a call that never returns can be the last instruction of its function
	}
	if t.golang != nil {
		if f, ok := t.golang.Func(addr); ok {
			if r, ok := goRule(t.read, f, addr, returned); ok {
				r.function, r.flags = uint32(f.Entry), r.flags|golang
				return r, true
			}
		}
	}
	if t.machO != nil {
		return t.machO.rule(addr, returned)
	}
	for _, section := range t.sections {
		if row, ok := section().Row(addr); ok {
			r := compile(row)
			r.function = uint32(row.Function)
			return r, true
		}
	}
	return rule{}, false
}

// open finds the file's tables, best first.
func (t *Table) open() {
	if t.opened || t.file == nil {
		return
	}
	t.opened = true
	t.golang, _ = gotab.New(t.file)
	if t.file.MachO != nil {
		t.machO = openMachO(t.file, t.read)
		return
	}
	if s := t.ehFrame(); s != nil {
		t.sections = append(t.sections, func() *cfi.Section { return s })
	}
	// Go's .debug_frame says less than its own table, but is still needed for a release that gotab does not know.
	if s := t.file.Section(".debug_frame"); s != nil {
		t.sections = append(t.sections, sync.OnceValue(func() *cfi.Section { return t.debugFrame(s) }))
	}
}

func (t *Table) ehFrame() *cfi.Section {
	for _, p := range t.file.Progs {
		if p.Type == elf.PT_GNU_EH_FRAME {
			if s := cfi.IndexedEHFrame(t.read, p.Vaddr); s != nil {
				return s
			}
		}
	}
	if s := t.file.Section(".eh_frame"); s != nil {
		return cfi.EHFrame(t.read, s.Addr, s.Size)
	}
	return nil
}

func (t *Table) debugFrame(s *elf.Section) *cfi.Section {
	if s.Flags&elf.SHF_COMPRESSED == 0 {
		r := t.file.Reader(elffile.SpanOf(s))
		return cfi.DebugFrame(func(b []byte, offset uint64) int {
			n, _ := r.ReadAt(b, int64(offset))
			return n
		}, s.Size)
	}
	data, _ := t.file.SectionData(s.Name, maxCompressedFrames)
	return cfi.DebugFrame(func(b []byte, offset uint64) int {
		return copy(b, data[min(offset, uint64(len(data))):])
	}, uint64(len(data)))
}

const reach = 16

// surroundings are the code bytes on both sides of an address, which is that of index reach.
type surroundings [2 * reach]byte

func readAround(read cfi.Reader, addr uint64) surroundings {
	var s surroundings
	if read(s[:], addr-reach) <= reach { // the start of a segment
		read(s[reach:], addr)
	}
	return s
}
