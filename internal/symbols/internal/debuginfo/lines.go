package debuginfo

import "path"

const (
	rowsPerResume = 128
	maxFiles      = 1 << 16
)

// A lineTable is a program for a small machine whose output is rows of address, file and line. A row holds until
// the next; rows rise within a sequence, and sequences come in any order.
type lineTable struct {
	unit *unit
	encoding
	end                        uint64
	quantum, lineRange, opcode byte // opcode is the first special one
	lineBase                   int8
	operandCounts              [256]byte
	dirs, files                []fileEntry
	resumes                    []span[lineState]
}

type fileEntry struct {
	name value
	dir  uint64
}

// lineState is the machine as it has just put out a row.
type lineState struct {
	next, addr uint64 // next is the offset of the following opcode
	file       uint32
	line       int32
}

var sequenceStart = lineState{file: 1, line: 1}

// readLineTable runs the program once, to note where it can be resumed. A damaged table has no rows.
func (u *unit) readLineTable() *lineTable {
	t := &lineTable{unit: u, encoding: u.encoding}
	defer func() { u.items += len(t.dirs) + len(t.files) + len(t.resumes) }()
	c := u.data.line.at(u.root.fields[lineTableOffset].number)
	if !u.root.has(lineTableOffset) || !t.readHeader(&c) {
		return t
	}
	state := sequenceStart
	var resume lineState
	for rows, live := 0, false; len(t.resumes) < maxSpans; rows++ {
		last, ok := t.step(&c, &state)
		if !ok {
			break
		}
		if rows == 0 {
			resume, live = state, u.data.IsCode(state.addr)
		}
		if last || rows%rowsPerResume == 0 {
			if live && resume.addr < state.addr {
				t.resumes = append(t.resumes, span[lineState]{resume.addr, state.addr, resume})
			}
			resume = state
		}
		if last {
			state, rows = sequenceStart, -1
		}
	}
	sortSpans(t.resumes)
	return t
}

func (t *lineTable) readHeader(c *cursor) bool {
	t.end, t.offsetSize = c.initialLength()
	if t.version = uint16(c.fixed(2)); t.version >= 5 {
		c.skip(2) // address and segment sizes
	}
	program := c.fixed(t.offsetSize)
	program += c.offset()
	if t.quantum = c.byte(); t.version >= 4 {
		c.skip(1) // operations per instruction
	}
	c.skip(1) // whether rows are statements
	t.lineBase, t.lineRange, t.opcode = int8(c.byte()), c.byte(), c.byte()
	for op := byte(1); op < t.opcode; op++ {
		t.operandCounts[op] = c.byte()
	}
	if t.version >= 5 {
		t.dirs = t.readEntries(c)
		t.files = t.readEntries(c)
	} else {
		t.dirs = readOldEntries(c, false)
		t.files = readOldEntries(c, true)
	}
	c.seek(program)
	return c.ok() && t.lineRange != 0 && 2 <= t.version && t.version <= 5
}

// readEntries reads a list of directories or files, which starts with its own layout.
func (t *lineTable) readEntries(c *cursor) []fileEntry {
	const contentPath, contentDir = 1, 2
	layout := make([][2]uint64, c.byte())
	for i := range layout {
		layout[i] = [2]uint64{c.unsigned(), c.unsigned()}
	}
	var entries []fileEntry
	for range min(c.unsigned(), maxFiles) {
		var e fileEntry
		for _, part := range layout {
			switch v := t.read(c, form(part[1])); {
			case !c.ok():
				return nil
			case part[0] == contentPath:
				e.name = v
			case part[0] == contentDir:
				e.dir = v.number
			}
		}
		entries = append(entries, e)
	}
	return entries
}

// readOldEntries reads a list from before DWARF 5, which is numbered from 1.
func readOldEntries(c *cursor, files bool) []fileEntry {
	entries := []fileEntry{{}}
	for len(entries) < maxFiles {
		e := fileEntry{name: value{formString, c.offset()}}
		if !c.skipString() {
			break
		}
		if files {
			e.dir, _, _ = c.unsigned(), c.unsigned(), c.unsigned() // then time and size
		}
		entries = append(entries, e)
	}
	return entries
}

// step runs the program to its next row, and reports whether that ends a sequence.
func (t *lineTable) step(c *cursor, s *lineState) (last, ok bool) {
	const (
		extended, copyRow, advancePC, advanceLine, setFile, constAddPC, fixedAdvancePC = 0, 1, 2, 3, 4, 8, 9
		endSequence, setAddress                                                        = 1, 2
	)
	for c.offset() < t.end && c.ok() {
		row := false
		switch op := c.byte(); {
		case op >= t.opcode:
			s.addr += uint64((op-t.opcode)/t.lineRange) * uint64(t.quantum)
			s.line += int32(t.lineBase) + int32((op-t.opcode)%t.lineRange)
			row = true
		case op == extended:
			length := c.unsigned()
			end := c.offset() + length
			switch c.byte() {
			case endSequence:
				row, last = true, true
			case setAddress:
				s.addr = c.fixed(uint8(min(length-1, 8)))
			}
			c.seek(end)
		case op == copyRow:
			row = true
		case op == advancePC:
			s.addr += c.unsigned() * uint64(t.quantum)
		case op == advanceLine:
			s.line += int32(c.signed())
		case op == setFile:
			s.file = uint32(c.unsigned())
		case op == constAddPC:
			s.addr += uint64((255-t.opcode)/t.lineRange) * uint64(t.quantum)
		case op == fixedAdvancePC:
			s.addr += c.fixed(2)
		default:
			for range t.operandCounts[op] {
				c.unsigned()
			}
		}
		if row {
			s.next = c.offset()
			return last, true
		}
	}
	return false, false
}

func (t *lineTable) find(addr uint64) (file uint64, line int, ok bool) {
	row, ok := covering(t.resumes, addr)
	if !ok {
		return 0, 0, false
	}
	c := t.unit.data.line.at(row.next)
	for state := row; ; row = state {
		if last, ok := t.step(&c, &state); last || !ok || state.addr > addr {
			return uint64(row.file), max(0, int(row.line)), true
		}
	}
}

// fileName joins a file's name to its directory and that of the compilation, as far as they are relative.
func (t *lineTable) fileName(index uint64) string {
	if index >= uint64(len(t.files)) {
		return ""
	}
	u, file := t.unit, t.files[index]
	name := u.text(file.name, u.data.line)
	if name == "" {
		return ""
	}
	// Directory 0 is that of the compilation.
	if !path.IsAbs(name) && file.dir != 0 && file.dir < uint64(len(t.dirs)) {
		name = path.Join(u.text(t.dirs[file.dir].name, u.data.line), name)
	}
	if !path.IsAbs(name) {
		name = path.Join(u.text(u.root.fields[compileDir], u.data.info), name)
	}
	return path.Clean(name)
}
