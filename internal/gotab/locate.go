package gotab

import (
	"debug/elf"
	"iter"

	"xtop/internal/elffile"
)

// Indexes of words in the runtime's moduledata, which starts with the addresses of the header and of the names.
const (
	moduleText        = 22
	moduleFuncData118 = 38
	moduleFuncData120 = 40
	moduleWords       = 48
)

// maxScan bounds the bytes that one search reads.
const maxScan = 1 << 30

// candidates yields the addresses at which the table may start.
func candidates(f *elffile.File) iter.Seq[uint64] {
	return func(yield func(uint64) bool) {
		for _, name := range []string{".gopclntab", ".data.rel.ro.gopclntab"} {
			if s := f.Section(name); s != nil {
				yield(s.Addr)
				return
			}
		}
		const goBuildID = 4
		if f.Section(".go.buildinfo") == nil && f.Note("Go", goBuildID) == nil {
			return
		}
		// A C linker merges the table into .data.rel.ro, and packers drop section headers.
		const maxCandidates = 16
		tried := 0
		for _, magic := range []uint32{magic120, magic118} {
			for addr := range search(f, elf.PF_R, append(le.AppendUint32(nil, magic), 0, 0)) {
				if _, ok := readHeader(f, addr); !ok {
					continue
				}
				if tried++; tried > maxCandidates || !yield(addr) {
					return
				}
			}
		}
	}
}

// search yields the aligned addresses of pattern in the segments that have flag.
func search(f *elffile.File, flag elf.ProgFlag, pattern []byte) iter.Seq[uint64] {
	return func(yield func(uint64) bool) {
		budget := uint64(maxScan)
		for _, p := range f.Progs {
			if p.Type != elf.PT_LOAD || p.Flags&flag == 0 {
				continue
			}
			span := elffile.Span{Offset: p.Off, Size: min(p.Filesz, budget)}
			budget -= span.Size
			for offset := range f.Search(span, pattern) {
				if addr := p.Vaddr + offset; addr%8 == 0 && !yield(addr) {
					return
				}
			}
		}
	}
}

// locateCode sets the table's base addresses, and reports whether the table at addr is that of the file's code.
func (t *Table) locateCode(addr uint64) bool {
	module, ok := t.findModule(addr)
	if !ok {
		t.text = t.textStart
		return t.text != 0 && (t.file.Section(".gopclntab") != nil || t.file.Section(".data.rel.ro.gopclntab") != nil)
	}
	t.text, t.funcData = module[moduleText], module[moduleFuncData120]
	if t.magic == magic118 {
		t.funcData = module[moduleFuncData118]
	}
	// Since Go 1.26 the data ends the table's own section, which identifies its word wherever a release puts it.
	if s := t.file.Section(".gopclntab"); s != nil {
		for _, word := range module[moduleFuncData120:] {
			if word > addr+t.funcs && word < s.Addr+s.Size {
				t.funcData = word
				break
			}
		}
	}
	return true
}

func (t *Table) findModule(table uint64) (words [moduleWords]uint64, ok bool) {
	read := func(addr uint64) {
		var b [8 * moduleWords]byte
		_, _ = t.file.ReadMemory(b[:], addr) // a short read leaves zeros, which match nothing
		for i := range words {
			words[i] = le.Uint64(b[8*i:])
		}
	}
	matches := func() bool { return words[0] == table && words[1] == table+t.names }

	if s := t.file.Section(".go.module"); s != nil {
		if read(s.Addr); matches() {
			return words, true
		}
	}
	for addr := range search(t.file, elf.PF_W, le.AppendUint64(le.AppendUint64(nil, table), table+t.names)) {
		read(addr)
		return words, true
	}
	// lld leaves the pointers of position-independent code to the loader.
	var start uint64
	var previous elffile.Relocation
	for r := range t.file.Relocations() {
		if previous.Addend == table && r.Addr == previous.Addr+8 && r.Addend == table+t.names {
			start, words = previous.Addr, [moduleWords]uint64{table}
		}
		if i := (r.Addr - start) / 8; start != 0 && i < moduleWords {
			words[i] = r.Addend
		}
		previous = r
	}
	return words, matches()
}
