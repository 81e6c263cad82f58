package cfi

import (
	"debug/elf"
	"encoding/binary"
	"fmt"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"

	"xtop/internal/testenv"
)

func readerOf(data []byte, base uint64, count *int) Reader {
	return func(b []byte, addr uint64) int {
		n := copy(b, data[min(addr-base, uint64(len(data))):])
		*count += n
		return n
	}
}

var registerNames = strings.Fields("rax rdx rcx rbx rsi rdi rbp rsp r8 r9 r10 r11 r12 r13 r14 r15 ra")

// cell spells a column of a row as readelf does.
func cell(row Row, column string) string {
	if column == "CFA" {
		if row.CFA.Kind == IsExpression {
			return "exp"
		}
		return fmt.Sprintf("%s%+d", registerNames[row.CFA.Reg], row.CFA.Offset)
	}
	for _, r := range row.Regs {
		if int(r.Column) == slices.Index(registerNames, column) {
			return map[Kind]string{
				Undefined: "u", AtOffset: fmt.Sprintf("c%+d", r.Offset), IsOffset: fmt.Sprintf("v%+d", r.Offset),
				InRegister: fmt.Sprintf("r%d", r.Reg), AtExpression: "exp", IsExpression: "vexp",
			}[r.Kind]
		}
	}
	return "u"
}

// compareWithReadelf checks every row that readelf prints for a section, and returns how many that is.
func compareWithReadelf(t *testing.T, path, section string, s *Section) (rows int) {
	t.Helper()
	text, err := exec.Command(testenv.Tool(t, "readelf"), "--debug-dump=frames-interp", path).Output()
	if err != nil {
		t.Fatal(err)
	}
	_, listing, _ := strings.Cut(string(text), "Contents of the "+section)
	listing, _, _ = strings.Cut(listing, "Contents of the ")
	for record := range strings.SplitSeq(listing, "\n\n") {
		lines := strings.Split(strings.TrimSpace(record), "\n")
		_, end, isFDE := strings.Cut(lines[0], "..")
		if !isFDE || len(lines) < 3 {
			continue
		}
		for _, line := range lines[2:] {
			// A register is spelt "r5 (rdi)".
			want := slices.DeleteFunc(strings.Fields(line), func(f string) bool { return f[0] == '(' })
			pc, _ := strconv.ParseUint(want[0], 16, 64)
			row, ok := s.Row(pc)
			got := []string{want[0]}
			for _, column := range strings.Fields(lines[1])[1:] {
				got = append(got, cell(row, column))
			}
			if rows++; want[0] != end && (!ok || !slices.Equal(got, want)) {
				t.Fatalf("row = %v (%v), want %v", got, ok, want)
			}
		}
	}
	return rows
}

func TestRowsAgreeWithReadelf(t *testing.T) {
	path := testenv.Compile(t, "gcc", "split/split.c", "-O2", "-static", "-Wl,--eh-frame-hdr", "-g", "-fno-asynchronous-unwind-tables")
	f, err := elf.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = f.Close() }()
	var read int
	reader := func(name string) (Reader, *elf.Section) {
		data, err := f.Section(name).Data()
		if err != nil {
			t.Fatal(err)
		}
		return readerOf(data, f.Section(name).Addr, &read), f.Section(name)
	}
	readFrames, frames := reader(".eh_frame")
	readHeader, header := reader(".eh_frame_hdr")
	readDebug, debug := reader(".debug_frame")
	indexed := IndexedEHFrame(func(b []byte, addr uint64) int {
		if addr-header.Addr < header.Size {
			return readHeader(b, addr)
		}
		return readFrames(b, addr)
	}, header.Addr)

	if start, ok := indexed.FuncStart(f.Entry + 1); !ok || start != f.Entry || uint64(read) > frames.Size/4 {
		t.Errorf("FuncStart(entry+1) = %#x, %v after reading %d bytes of %d; want %#x", start, ok, read, frames.Size, f.Entry)
	}
	if _, ok := indexed.Row(frames.Addr); ok {
		t.Error("data has a row")
	}
	for name, c := range map[string]struct {
		section string
		*Section
		least int
	}{
		"with the header": {".eh_frame", indexed, 3000},
		"without":         {".eh_frame", EHFrame(readFrames, frames.Addr, frames.Size), 3000},
		"debug":           {".debug_frame", DebugFrame(readDebug, debug.Size), 2},
	} {
		if rows := compareWithReadelf(t, path, c.section, c.Section); rows < c.least {
			t.Errorf("%s: compared only %d rows", name, rows)
		}
	}
}

// debugFrame returns a section with one function, at 0x1000.
func debugFrame(size uint64, program []byte) []byte {
	le := binary.LittleEndian
	cie := []byte{0xff, 0xff, 0xff, 0xff, 1, 0, 1, 0x78, 16, cfaDef, 7, 8, cfaOffset | 16, 1}
	fde := append(le.AppendUint64(le.AppendUint64(make([]byte, 4), 0x1000), size), program...)
	return slices.Concat(le.AppendUint32(nil, uint32(len(cie))), cie, le.AppendUint32(nil, uint32(len(fde))), fde)
}

func TestFunctionWithMillionsOfRowsIsRunOnce(t *testing.T) {
	const rows = 3_000_000
	var program []byte
	for i := range rows {
		program = append(program, cfaDefOffset, byte(i%101), cfaAdvance|1)
	}
	var read int
	data := debugFrame(rows, program)
	s := DebugFrame(readerOf(data, 0, &read), uint64(len(data)))
	for i := rows - 1; i >= 0; i -= 29_989 {
		if row, ok := s.Row(0x1000 + uint64(i)); !ok || row.CFA.Offset != int64(i%101) {
			t.Fatalf("row %d = %+v, %v", i, row, ok)
		}
	}
	if read > 2*len(data) {
		t.Errorf("read %d bytes of a section of %d", read, len(data))
	}
}

type words map[uint64]uint64

func (w words) Word(addr uint64) (uint64, bool) {
	value, ok := w[addr]
	return value, ok
}

func TestEval(t *testing.T) {
	plt := []byte{opBreg0 + 7, 8, opBreg0 + 16, 0, opLit0 + 15, opAnd, opLit0 + 11, opGe, opLit0 + 3, opShl, opPlus}
	for name, c := range map[string]struct {
		expr     []byte
		pc, want uint64
		fails    bool
	}{
		"PLT before its push": {expr: plt, pc: 0x106, want: 0x1008},
		"PLT after its push":  {expr: plt, pc: 0x10b, want: 0x1010},
		"saved stack pointer": {expr: []byte{opBreg0 + 7, 0x78, opDeref, opPlusConst, 8}, want: 0x1122334455 + 8},
		"part of a word":      {expr: []byte{opBregX, 7, 0x78, opDerefSize, 2}, want: 0x4455},
		"signed constant":     {expr: []byte{opConst1u + 1, 0xfe, opAbs}, want: 2},
		"signed division":     {expr: []byte{opConstS, 0x7a, opLit0 + 2, opDiv, opNeg}, want: 3},
		"swap":                {expr: []byte{opLit0 + 1, opLit0 + 5, opSwap, opMinus}, want: 4},
		"rotation":            {expr: []byte{opLit0 + 1, opLit0 + 2, opLit0 + 3, opRot, opPick, 2}, want: 3},
		"branch":              {expr: []byte{opLit0 + 7, opLit0 + 1, opBra, 1, 0, opNot}, want: 7},
		"unreadable memory":   {expr: []byte{opLit0, opDeref}, fails: true},
		"division by zero":    {expr: []byte{opLit0 + 1, opLit0, opMod}, fails: true},
		"endless loop":        {expr: []byte{opSkip, 0xfd, 0xff}, fails: true},
		"overflow":            {expr: slices.Repeat([]byte{opLit0}, maxOperands+1), fails: true},
		"underflow":           {expr: []byte{opLit0, opPlus}, fails: true},
	} {
		regs := [Columns]uint64{7: 0x1000, 16: c.pc}
		if got, ok := Eval(c.expr, &regs, words{0xff8: 0x1122334455}); ok == c.fails || ok && got != c.want {
			t.Errorf("%s = %#x, %v, want %#x, %v", name, got, ok, c.want, !c.fails)
		}
	}
}

func FuzzEval(f *testing.F) {
	f.Add([]byte{opBreg0 + 7, 0x78, opDeref, opDup, opBra, 0xf9, 0xff})
	f.Fuzz(func(t *testing.T, expr []byte) {
		regs := [Columns]uint64{7: 8}
		Eval(expr, &regs, words{0: 1}, 8)
		if regs != [Columns]uint64{7: 8} {
			t.Error("the registers changed")
		}
	})
}

func FuzzSection(f *testing.F) {
	f.Add(debugFrame(16, []byte{cfaRememberState, cfaAdvance | 1, cfaExpression, 6, 2, opBreg0 + 6, 0, cfaRestoreState}), uint64(0x1004))
	f.Add([]byte("\x01\x1b\x03\x3b\x00\x00\x00\x00\x01\x00\x00\x00\x00\x10\x00\x00\x2c\x00\x00\x00"+
		"\x14\x00\x00\x00\x00\x00\x00\x00\x01zR\x00\x01\x78\x10\x01\x03\x0c\x07\x08\x90\x01\x00\x00"+
		"\x10\x00\x00\x00\x1c\x00\x00\x00\x00\x10\x00\x00\x10\x00\x00\x00\x00\x41\x0e\x10"), uint64(0x1004))
	f.Fuzz(func(t *testing.T, data []byte, pc uint64) {
		read, size := readerOf(data, 0, new(int)), uint64(len(data))
		for _, s := range []*Section{IndexedEHFrame(read, 0), EHFrame(read, 20, size), DebugFrame(read, size)} {
			if s == nil {
				continue
			}
			if row, ok := s.Row(pc); ok && (row.CFA.Kind != InRegister && row.CFA.Kind != IsExpression || row.ReturnReg >= Columns) {
				t.Errorf("row = %+v", row)
			}
		}
	})
}
