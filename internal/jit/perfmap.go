package jit

import (
	"bytes"
	"strconv"
	"strings"

	"xtop/recorder"
)

// A perf map is text with a line for each piece of code: its start and size in hexadecimal, then its name.
//
//	7f3c4c0057c0 1a8 JS:*fib /app/a.js:3:13
//	0x00007f5d2c6e3e20 0x00000000000000f8 long Split.spin(long)
//
// It has no times. V8 and most others append a line as they compile; the JVM writes the whole file when it is told to.

const maxLine = 64 << 10

type perfMap struct {
	skipping bool // the rest of a line that is too long
}

func (p *perfMap) parse(data []byte, t *table, since recorder.Time) (used int64, err error) {
	for {
		text, _, whole := bytes.Cut(data[used:], []byte{'\n'})
		if !whole && len(text) < maxLine || t.tired() {
			return used, nil
		}
		t.charge(min(len(text), 2*maxName))
		if e := parseLine(text); e != nil && !p.skipping {
			e.made = since
			t.add(e)
		}
		if used, p.skipping = used+int64(len(text)), !whole; whole {
			used++
		}
	}
}

func parseLine(text []byte) *entry {
	var numbers [2]uint64
	rest := string(text[:min(len(text), 2*maxName)])
	for i := range numbers {
		word, after, _ := strings.Cut(strings.TrimLeft(rest, " \t"), " ")
		n, err := strconv.ParseUint(strings.TrimPrefix(strings.ToLower(word), "0x"), 16, 64)
		if err != nil {
			return nil
		}
		numbers[i], rest = n, after
	}
	if rest = strings.TrimSpace(rest); rest == "" {
		return nil
	}
	return &entry{start: numbers[0], end: numbers[0] + numbers[1], symbol: symbolOf(rest)}
}
