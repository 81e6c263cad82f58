package jit

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"slices"
	"time"

	"xtop/recorder"
)

// A jitdump file, of version 1, is a header and then records, all little-endian:
//
//	header: "DTiJ", u32 version, u32 size, u32 machine, u32 0, u32 pid, u64 time, u64 flags
//	record: u32 kind, u32 size, u64 time, and by kind
//	  load:  u32 pid, u32 tid, u64 vma, u64 address, u64 size, u64 index, name, 0, the code
//	  move:  u32 pid, u32 tid, u64 vma, u64 from, u64 to, u64 size, u64 index
//	  lines: u64 address, u64 count, and for each: u64 address, u32 line, u32 column, file, 0
//
// A piece of code's lines come before its load. Times are CLOCK_MONOTONIC's, unless a flag says the processor's.
const (
	dumpMagic     = "DTiJ"
	dumpHeader    = 40
	recordHeader  = 16
	processorTime = 1

	recordLoad  = 0
	recordMove  = 1
	recordLines = 2

	// maxRecord is as much of a record as is looked at.
	maxRecord = 256 << 10
	// V8 shifts the addresses of lines by the size of the ELF header that "perf inject" puts before the code.
	v8Shift = 64
)

var le = binary.LittleEndian

var errNotDump = errors.New("not a jitdump file of version 1, or damaged")

type dump struct {
	lead         time.Duration
	begun, timed bool
	linesOf      uint64 // the address of the code that lines belongs to
	lines        []byte
	count        uint64 // of lines
}

func (d *dump) parse(data []byte, t *table, since recorder.Time) (used int64, err error) {
	if !d.begun {
		if len(data) < dumpHeader {
			return 0, nil
		}
		size := le.Uint32(data[8:])
		if string(data[:4]) != dumpMagic || le.Uint32(data[4:]) != 1 || size < dumpHeader {
			return 0, errNotDump
		}
		d.begun, d.timed, used = true, le.Uint64(data[32:])&processorTime == 0, int64(size)
	}
	for now := recorder.Now(); used+recordHeader <= int64(len(data)) && !t.tired(); {
		record := data[used:]
		size := int64(le.Uint32(record[4:]))
		if size < recordHeader {
			return used, errNotDump
		}
		if int64(len(record)) < min(size, maxRecord) {
			break
		}
		made := recorder.Time(le.Uint64(record[8:])).Add(-d.lead)
		if !d.timed || made < 0 || made > now {
			made = since
		}
		t.charge(0)
		d.take(le.Uint32(record), record[recordHeader:min(size, maxRecord)], t, made)
		used += size
	}
	return used, nil
}

func (d *dump) take(kind uint32, body []byte, t *table, made recorder.Time) {
	switch {
	case kind == recordLines && len(body) >= 16:
		d.linesOf, d.count, d.lines = le.Uint64(body), le.Uint64(body[8:]), append(d.lines[:0], body[16:]...)
	case kind == recordLoad && len(body) > 40:
		name, _, _ := bytes.Cut(body[40:], []byte{0})
		t.charge(min(len(name), maxName) + len(d.lines)/4)
		start := le.Uint64(body[16:])
		e := &entry{start: start, end: start + le.Uint64(body[24:]), made: made, symbol: symbolOf(string(name))}
		if d.linesOf == start && v8Function.Match(name) {
			e.lines = parseLines(d.repairedLines(name), e, v8Shift)
		} else if d.linesOf == start {
			e.lines = parseLines(d.lines, e, 0)
		}
		if d.lines = d.lines[:0]; len(name) > 0 {
			t.add(e)
		}
	case kind == recordMove && len(body) >= 40:
		from, to := le.Uint64(body[16:]), le.Uint64(body[24:])
		if old := t.find(from, made); old != nil && old.start == from && old.replaced == 0 {
			old.replaced = max(made, 1)
			t.add(&entry{start: to, end: to + old.end - from, made: made, symbol: old.symbol, lines: old.lines})
		}
	}
}

// repairedLines undoes a fault of the V8 in Node 20, which writes garbage in place of each file's name. Where every one
// is as long as that of the function's own file, they are taken to be that.
func (d *dump) repairedLines(name []byte) []byte {
	const padding = 8
	place := v8Place.FindSubmatch(name)
	if place == nil || bytes.Contains(d.lines, place[2]) {
		return d.lines
	}
	if size, stride := uint64(len(d.lines)), uint64(16+len(place[2])+1); d.count <= size/stride && size-d.count*stride < padding {
		for i := range d.count {
			copy(d.lines[i*stride+16:], place[2])
		}
	}
	return d.lines
}

// parseLines keeps the lines in the function's own file. Others are of inlined calls, whose names are not given.
func parseLines(data []byte, e *entry, shift uint64) (lines []line) {
	symbols, own := map[uint32]*recorder.Symbol{}, false
	for len(data) > 16 {
		offset, number := le.Uint64(data)-shift-e.start, le.Uint32(data[8:])
		file, rest, whole := bytes.Cut(data[16:], []byte{0})
		if data = rest; !whole || len(file) > maxName {
			break
		}
		if e.symbol.File == "" {
			e.symbol.File = sourcePath(string(file))
		}
		if string(file) != "\xff" { // the same as the last
			own = sourcePath(string(file)) == e.symbol.File
		}
		if !own || offset >= e.end-e.start {
			continue
		}
		if symbols[number] == nil {
			symbols[number] = &recorder.Symbol{Kind: e.symbol.Kind, Name: e.symbol.Name, File: e.symbol.File, Line: int(number)}
		}
		lines = append(lines, line{offset, symbols[number]})
	}
	slices.SortStableFunc(lines, func(a, b line) int { return cmp.Compare(a.offset, b.offset) })
	return slices.Clone(slices.CompactFunc(lines, func(a, b line) bool { return a.symbol == b.symbol }))
}
