package perfevent

import (
	"encoding/binary"
	"slices"
	"testing"

	"xtop/internal/target"
)

func encode(words ...uint64) []byte {
	b, _ := binary.Append(nil, binary.LittleEndian, words)
	return b
}

func exampleSample() []byte {
	const kernelContext = 1<<64 - 128
	return encode(
		8<<32|7, 1000, 42, 5, kernelContext, 0xffffffff81000010, userContext, 0x400123, 0x400456,
		2, 0xa, 0xb, 0xc, 0xd, 0x51, 0xd1, 0xbb, 0x5000, 0x400123, 8, 9, 10, 11, 12, 13, 14, 15,
		16, 0x1111, 0x2222, 8)
}

func TestParseSample(t *testing.T) {
	var s Sample
	record := exampleSample()
	if !s.parse(record) || s.PID != 7 || s.TID != 8 || s.Time != 1000 || s.Event != 42 || s.regs.PC != 0x400123 ||
		!slices.Equal(s.regs.R[:16], []uint64{0xa, 0xd, 0xc, 0xb, 0x51, 0xd1, 0xbb, 0x5000, 8, 9, 10, 11, 12, 13, 14, 15}) ||
		!slices.Equal(s.kernel, []uint64{0xffffffff81000010}) || !slices.Equal(s.chain(), []uint64{0x400456}) ||
		!slices.Equal(s.stack, encode(0x1111)) {
		t.Errorf("parsed %+v", s)
	}
	for size := range record {
		if s.parse(record[:size]) {
			t.Errorf("the first %d of %d bytes pass for a sample", size, len(record))
		}
	}
}

func TestParseMapping(t *testing.T) {
	record := append(encode(7<<32|7, 0x1000, 0x2000, 0x3000, 1<<32|254, 99, 0, 2<<32|5), "/lib/a.so (deleted)\x00\x00"...)
	want := target.Mapping{
		Start: 0x1000, End: 0x3000, Offset: 0x3000, Device: 254<<32 | 1, Inode: 99, Path: "/lib/a.so", Deleted: true, Exec: true,
	}
	if pid, m, ok := parseMapping(record); !ok || pid != 7 || m != want {
		t.Errorf("parsed pid %d, %+v, %v", pid, m, ok)
	}
}

func FuzzRecords(f *testing.F) {
	f.Add(exampleSample())
	f.Fuzz(func(t *testing.T, record []byte) {
		var s Sample
		if s.parse(record) && len(s.stack)+8*len(s.kernel) > len(record) {
			t.Errorf("%d bytes gave %d of stack and %d kernel frames", len(record), len(s.stack), len(s.kernel))
		}
		if _, m, _ := parseMapping(record); len(m.Path) > len(record) {
			t.Errorf("%d bytes gave the path %q", len(record), m.Path)
		}
	})
}
