package wire

import (
	"cmp"
	"errors"
	"reflect"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"xtop/internal/testenv/property"
)

// through encodes a chunk and returns a Decoder of it.
func through(t rapid.TB, put func(*Encoder)) *Decoder {
	var e Encoder
	put(&e)
	chunk := e.AppendChunk(nil, KindContext, Range{From: -1, To: 5e6})
	header, err := ParseHeader(chunk)
	if err != nil || header.Size+header.Length != len(chunk) || !header.Matches(chunk[header.Size:]) || header.Times != (Range{-1e6, 6e6 - 1}) {
		t.Fatalf("header %+v, %v", header, err)
	}
	var d Decoder
	d.Reset(chunk[header.Size:])
	return &d
}

type everything struct {
	Plain  uint64   `col:"1"`
	Signed int64    `col:"2"`
	Delta  int64    `col:"3,delta"`
	Fresh  uint32   `col:"4,fresh"`
	Small  uint16   `col:"5"`
	Flag   bool     `col:"6"`
	Text   string   `col:"7"`
	Words  []string `col:"40"`
}

func TestTablesRoundTrip(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		rows := rapid.SliceOfN(rapid.Make[everything](), 1, 20).Draw(t, "rows")
		rows = slices.Repeat(rows, rapid.IntRange(1, 20).Draw(t, "repeats")) // so that deflate wins at times
		for i := range rows {
			if len(rows[i].Words) == 0 {
				rows[i].Words = nil
			}
		}
		if got := Get[everything](through(t, func(e *Encoder) { Put(e, 200, rows) }), 200); !reflect.DeepEqual(got, rows) {
			t.Fatalf("got %v", got)
		}
	})
}

func TestGolombRoundTripsInTheSizeThatItPredicts(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		values := rapid.SliceOfN(rapid.Uint64Max(1<<golombMaxBits-1), 1, 100).Draw(t, "values")
		order, size := golombOrder(values)
		data, got := appendGolomb(nil, values, order), make([]uint64, len(values))
		if !readGolomb(got, data) || !slices.Equal(got, values) || len(data) != size {
			t.Fatalf("got %v in %d bytes, predicted %d", got, len(data), size)
		}
	})
}

func TestEventsRoundTrip(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		samples := rapid.SliceOfN(rapid.Make[Sample](), 1, 20).Draw(t, "samples")
		launches := rapid.SliceOfN(rapid.Make[Launch](), 1, 20).Draw(t, "launches")
		for i := range launches {
			l := &launches[i]
			if l.Lane %= 3; i%3 == 2 { // as the nodes of a graph
				l.Lane, l.At = launches[i-1].Lane, launches[i-1].At
			}
			if l.Flags&HasCall == 0 {
				l.Exit = 0
			}
			if l.Flags&HasReady == 0 {
				l.Ready = 0
			} else if l.Flags&Batch != 0 {
				l.Ready = l.At + int64(l.Lane)*batchGrain
			}
			if l.Flags&HasRun == 0 {
				l.Start, l.End = 0, 0
			}
		}
		d := through(t, func(e *Encoder) {
			PutSamples(e, samples)
			PutLaunches(e, slices.Clone(launches))
		})
		if got := GetSamples(d, nil); !slices.Equal(got, samples) || !slices.IsSortedFunc(got, func(a, b Sample) int { return cmp.Compare(a.Lane, b.Lane) }) {
			t.Fatalf("got %v", got)
		}
		if got := GetLaunches(d, nil); !slices.Equal(got, launches) {
			t.Fatalf("got %v", got)
		}
	})
}

func TestColumnsMayComeAndGo(t *testing.T) {
	type other struct {
		Text  string `col:"7"`
		Later int    `col:"99"`
	}
	d := through(t, func(e *Encoder) {
		Put(e, 201, []other{{"unknown table", 1}})
		Put(e, 200, []everything{{Plain: 1, Text: "a"}, {Plain: 2, Text: "b", Words: []string{"c"}}})
	})
	if got, want := Get[other](d, 200), []other{{Text: "a"}, {Text: "b"}}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestHeaderTellsShortFromDamaged(t *testing.T) {
	chunk := AppendChunk(nil, KindSamples, Range{From: 1e12, To: 2e12}, make([]byte, 300))
	header, _ := ParseHeader(chunk)
	for i := range header.Size {
		if _, err := ParseHeader(chunk[:i]); !errors.Is(err, ErrShort) {
			t.Errorf("cut at %d: %v", i, err)
		}
		damaged := slices.Clone(chunk)
		damaged[i] ^= 0x10
		if _, err := ParseHeader(damaged); !errors.Is(err, ErrDamaged) {
			t.Errorf("damaged at %d: %v", i, err)
		}
	}
}

func FuzzDecoder(f *testing.F) {
	var e Encoder
	Put(&e, 200, slices.Repeat([]everything{{Plain: 1, Text: "one", Fresh: 1}, {Delta: 9, Words: []string{"two"}}}, 40))
	PutSamples(&e, []Sample{{Time: 1, Lane: 1}, {Time: 90, Lane: 1, Stack: 3}})
	PutLaunches(&e, []Launch{{At: 5, Flags: HasCall}, {At: 9, Work: 2}})
	f.Add(e.payload)
	f.Fuzz(func(t *testing.T, payload []byte) {
		var d Decoder
		d.Reset(payload)
		if n := max(len(Get[everything](&d, 200)), len(GetSamples(&d, nil)), len(GetLaunches(&d, nil))); n > maxRows {
			t.Errorf("%d rows", n)
		}
	})
}
