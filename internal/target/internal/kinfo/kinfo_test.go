package kinfo

import (
	"encoding/binary"
	"slices"
	"testing"
	"time"
)

// record lays values out at offsets that were worked out from sys/user.h, apart from the structures under test.
func record(size int, fields map[int]any) []byte {
	b := make([]byte, size)
	binary.LittleEndian.PutUint32(b, uint32(size))
	for offset, value := range fields {
		if text, ok := value.(string); ok {
			value = []byte(text)
		}
		if _, err := binary.Encode(b[offset:], binary.LittleEndian, value); err != nil {
			panic(err)
		}
	}
	return b
}

var exampleThread = record(1088, map[int]any{
	72: int32(812), 76: int32(7), 168: int32(0), 172: int32(1001), 264: int64(300), 328: int64(1_500_000),
	336: [2]int64{1_700_000_000, 250}, 352: [2]int64{2, 500_000}, 368: int64(0x10004002), 388: byte(3),
	394: "a-long-thread-na", 411: "kqread", 447: "python3.11", 467: "FreeBSD ELF64", 502: "me", 596: int32(4), 600: int32(100_123),
	672: [2]int64{90, 3}, 736: [2]int64{41, 5}, 1080: int64(0xc),
})

var exampleMap = slices.Concat(
	record(160, map[int]any{
		4: int32(2), 8: [4]uint64{0x201000, 0x205000, 0x1000, 77}, 40: uint32(9), 56: int32(5), 136: "/lib/libthr.so.3",
	}),
	record(144, map[int]any{4: int32(3), 8: [3]uint64{0x204000, 0x206000, 0}, 56: int32(3)}), // the map changed meanwhile
	record(144, map[int]any{4: int32(3), 8: [3]uint64{0x300000, 0x380000, 0x5000}, 56: int32(3)}),
)

func TestProcs(t *testing.T) {
	want := Proc{
		PID: 812, PPID: 7, TID: 100_123, UID: 1001, Threads: 4, Name: "python3.11", ThreadName: "a-long-thread-name", WaitChannel: "kqread",
		State: 'S', Start: 1_700_000_000*time.Second + 250*time.Microsecond, CPU: 1500 * time.Millisecond, Reaped: 2500 * time.Millisecond,
		ResidentPages: 300, MinorFaults: 90, MajorFaults: 3, Sleeps: 41, Preemptions: 5,
	}
	if got, err := Procs(slices.Repeat(exampleThread, 2)); err != nil || !slices.Equal(got, []Proc{want, want}) {
		t.Errorf("got %+v, %v", got, err)
	}
	for _, c := range []struct {
		fields map[int]any
		want   Proc
	}{
		{map[int]any{388: byte(2), 467: "FreeBSD ELF32"}, Proc{State: 'R', Narrow: true}},
		{map[int]any{388: byte(3), 368: int64(0x204)}, Proc{State: 'D', Kernel: true}},
		{map[int]any{388: byte(4), 368: int64(0x20000)}, Proc{State: 'T', Suspended: true}},
		{map[int]any{388: byte(4), 576: int32(99)}, Proc{State: 't', Tracer: 99}},
		{map[int]any{388: byte(5)}, Proc{State: 'Z'}},
	} {
		if got, err := Procs(record(1088, c.fields)); err != nil || got[0] != c.want {
			t.Errorf("%v gave %+v, %v", c.fields, got, err)
		}
	}
	for _, b := range [][]byte{exampleThread[:1000], slices.Repeat(record(768, nil), 17)} { // cut short; i386's
		if _, err := Procs(b); err == nil {
			t.Errorf("%d bytes were accepted", len(b))
		}
	}
}

func TestRegions(t *testing.T) {
	want := []Region{
		{Start: 0x201000, End: 0x205000, Offset: 0x1000, Device: 9, Inode: 77, Path: "/lib/libthr.so.3", Exec: true},
		{Start: 0x300000, End: 0x380000, Write: true},
	}
	if got, err := Regions(exampleMap); err != nil || !slices.Equal(got, want) {
		t.Errorf("got %+v, %v", got, err)
	}
	for _, b := range [][]byte{exampleMap[:150], make([]byte, 200)} {
		if _, err := Regions(b); err == nil {
			t.Errorf("%d bytes were accepted", len(b))
		}
	}
}

func TestFilePath(t *testing.T) {
	if got := FilePath(record(384, map[int]any{368: "/usr/home/a"})); got != "/usr/home/a" {
		t.Errorf("got %q", got)
	}
}

func FuzzDecode(f *testing.F) {
	f.Add(exampleThread)
	f.Add(exampleMap)
	f.Fuzz(func(t *testing.T, b []byte) {
		FilePath(b)
		if procs, err := Procs(b); err == nil && len(procs)*procSize != len(b) {
			t.Errorf("%d bytes gave %d records", len(b), len(procs))
		}
		regions, _ := Regions(b)
		for i, r := range regions {
			if r.Start >= r.End || i > 0 && r.Start < regions[i-1].End {
				t.Fatalf("out of order: %+v", regions)
			}
		}
	})
}
