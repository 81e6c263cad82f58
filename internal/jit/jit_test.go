package jit

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"xtop/internal/testenv/property"
	"xtop/recorder"
)

// A growing file is written as a runtime would, and followed.
type growing struct {
	*File
	t   *testing.T
	out *os.File
}

func follow(t *testing.T, open func(*os.File) *File) growing {
	t.Helper()
	path := filepath.Join(t.TempDir(), "names")
	out, err := os.OpenFile(path, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		t.Fatal(err)
	}
	in, err := os.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	g := growing{open(in), t, out}
	t.Cleanup(func() { g.Close(); out.Close() })
	return g
}

func (g growing) write(text string) {
	g.t.Helper()
	if _, err := g.out.WriteString(text); err != nil {
		g.t.Fatal(err)
	}
	for more := true; more; {
		more = g.Read()
	}
}

func (g growing) want(addr uint64, at recorder.Time, want string) {
	g.t.Helper()
	if got := spell(g.Find(addr, at)); got != want {
		g.t.Errorf("%#x is %q, want %q", addr, got, want)
	}
}

func spell(s *recorder.Symbol) string {
	switch {
	case s == nil:
		return ""
	case s.File == "":
		return s.Name
	}
	return fmt.Sprintf("%s@%s:%d", s.Name, s.File, s.Line)
}

func newDump(f *os.File) *File { return NewDump(f, 0) }

const latest = recorder.Time(1 << 62)

func TestNames(t *testing.T) {
	for text, want := range map[string]string{
		"JS:*fib /app/a.js:3:13":                         "fib@/app/a.js:3",
		"JS:~fib /app/my app/a.js:3:13":                  "fib@/app/my app/a.js:3",
		"LazyCompile:^get size node:internal/x:10":       "get size@node:internal/x:10",
		"JS:+*'f file:///a.mjs:1:1":                      "f@/a.mjs:1",
		"JS:* /app/a.js:7:1":                             "(anonymous a.js:7)@/app/a.js:7",
		"Script:~ :1:1":                                  "(anonymous)",
		"Builtin:ArrayPush":                              "Builtin:ArrayPush",
		"RegExp:a b:1":                                   "RegExp:a b:1",
		"long java.util.Random.next(int, long[])":        "java.util.Random.next",
		"void Split$$Lambda$1/0x0007.run()":              "Split$$Lambda$1/0x0007.run",
		"StubRoutines (1)":                               "StubRoutines (1)",
		"void [app] Program::Main(string[])[OptimizedX]": "void [app] Program::Main(string[])[OptimizedX]",
	} {
		if got := spell(symbolOf(text)); got != want {
			t.Errorf("%q is %q, want %q", text, got, want)
		}
	}
}

func TestPerfMapGrowsAndReusesAddresses(t *testing.T) {
	g := follow(t, NewPerfMap)
	g.write("1000 100 first\r\n0x0000000000002000 0x10 second one\nnonsense\n\n3000 0 empty\nffffffffffffffff 2 wraps\n4000 10 ha")
	g.want(0x10ff, latest, "first")
	g.want(0x1100, latest, "")
	g.want(0x2000, latest, "second one")
	g.want(0x4000, latest, "")
	before := recorder.Now()
	g.write("lf\n")
	g.want(0x4000, before, "half")

	g.write("1080 10 successor\n5000 10 " + strings.Repeat("x", 3*chunk) + " 6000 10 inside\n7000 10 after\n")
	g.want(0x1080, latest, "successor")
	g.want(0x1000, latest, "")
	g.want(0x1080, before, "first")
	g.want(0x7000, latest, "after")
	if name := spell(g.Find(0x5000, latest)); len(name) > maxName+3 || g.Versions != 0 || g.Err() != nil {
		t.Errorf("a name of %d bytes, %d versions, %v", len(name), g.Versions, g.Err())
	}
}

func TestPerfMapThatIsWrittenAnew(t *testing.T) {
	g := follow(t, NewPerfMap)
	g.write("1000 10 old\n2000 10 gone\n")
	for i, text := range []string{"1000 10 a longer text than the old\n", "1000 10 short\n"} {
		if err := g.out.Truncate(0); err != nil {
			t.Fatal(err)
		}
		g.write(text)
		g.want(0x1000, latest, text[8:len(text)-1])
		g.want(0x2000, latest, "")
		if g.Versions != i+1 {
			t.Errorf("%d versions, want %d", g.Versions, i+1)
		}
	}
}

func encode(values ...any) (b []byte) {
	for _, v := range values {
		if text, ok := v.(string); ok {
			b = append(b, text...)
		} else {
			b, _ = binary.Append(b, le, v)
		}
	}
	return b
}

func record(kind uint32, at uint64, body ...any) string {
	b := encode(body...)
	return string(encode(kind, uint32(recordHeader+len(b)), at, b))
}

func load(at, addr uint64, size int, name string) string {
	return record(recordLoad, at, uint64(0), addr, addr, uint64(size), uint64(0), name+"\x00", make([]byte, size))
}

var (
	header  = string(encode(dumpMagic, uint32(1), uint32(dumpHeader), make([]byte, 28)))
	example = header +
		record(recordLines, 9, uint64(0x1000), uint64(3), uint64(0x1004), uint32(7), uint32(0), "/a.c\x00",
			uint64(0x1008), uint32(8), uint32(0), "\xff\x00", uint64(0x100c), uint32(99), uint32(0), "/inlined.h\x00") +
		load(10, 0x1000, 16, "first") + record(77, 11, "unknown") + load(20, 0x1000, 8, "second") +
		record(recordMove, 30, uint64(0), uint64(0x2000), uint64(0x1000), uint64(0x2000), uint64(8), uint64(0))
)

func TestDumpGivesTheCodeOfEachTime(t *testing.T) {
	g := follow(t, newDump)
	for _, b := range []byte(example) {
		g.write(string([]byte{b}))
	}
	g.want(0x1005, 5, "first@/a.c:7")
	g.want(0x100d, 15, "first@/a.c:8")
	g.want(0x1005, 25, "second")
	g.want(0x100d, 25, "")
	g.want(0x1005, 35, "")
	g.want(0x2005, 35, "second")

	large := load(40, 0x10000, 2*chunk, "large")
	g.write(large[:maxRecord+1])
	g.write(large[maxRecord+1:] + load(50, 0x3000, 8, "last"))
	g.want(0x10000+chunk, latest, "large")
	g.want(0x3000, latest, "last")
	if g.Err() != nil || g.Versions != 0 {
		t.Errorf("%v after %d versions", g.Err(), g.Versions)
	}
	g.write(string(make([]byte, recordHeader)))
	if g.want(0x3000, latest, "last"); g.Err() == nil {
		t.Error("a record of no size passes")
	}
}

func TestV8sLines(t *testing.T) {
	for _, file := range []string{"/a.js", "%\x00\x04\x00w"} {
		g := follow(t, newDump)
		g.write(header + record(recordLines, 1, uint64(0x1000), uint64(2), uint64(0x1044), uint32(5), uint32(1), file+"\x00",
			uint64(0x1048), uint32(6), uint32(1), file+"\x00", "\x00\x00\x00\x00") + load(2, 0x1000, 16, "JS:*f /a.js:4:1"))
		g.want(0x1000, latest, "f@/a.js:4")
		g.want(0x1004, latest, "f@/a.js:5")
		g.want(0x100f, latest, "f@/a.js:6")
	}
}

func TestTableAgreesWithAList(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		var tb table
		var live []*entry
		for i := range rapid.IntRange(1, 200).Draw(t, "entries") {
			start := rapid.Uint64Range(0, 3<<bucketBits).Draw(t, "start")
			e := &entry{start: start, end: start + rapid.Uint64Range(1, 3000).Draw(t, "size"), made: recorder.Time(i), symbol: &recorder.Symbol{}}
			kept := []*entry{e}
			for _, old := range live {
				if old.end <= e.start || e.end <= old.start {
					kept = append(kept, old)
				}
			}
			tb.add(e)
			live = kept
		}
		for addr := uint64(0); addr < 5<<bucketBits; addr += 37 {
			var want *entry
			for _, e := range live {
				if e.start <= addr && addr < e.end {
					want = e
				}
			}
			if got := tb.find(addr, latest); got != want {
				t.Fatalf("%#x is in %+v, want %+v", addr, got, want)
			}
		}
	})
}

func TestTableIsBounded(t *testing.T) {
	var tb table
	symbol := &recorder.Symbol{Name: strings.Repeat("x", maxName)}
	for i := range 100_000 {
		tb.add(&entry{start: 0x1000, end: 0x2000, made: recorder.Time(i), symbol: symbol})
	}
	if tb.full || tb.bytes > 1<<20 {
		t.Errorf("code that is replaced takes %d bytes", tb.bytes)
	}
	for i := range uint64(100_000) {
		tb.add(&entry{start: i << 12, end: i<<12 + 1, symbol: symbol})
	}
	if !tb.full || tb.bytes > maxBytes/2+1<<20 {
		t.Errorf("the table takes %d bytes", tb.bytes)
	}
}

// inPool opens perf maps that share limits with no other test's.
func inPool(p *pool) func(*os.File) *File {
	return func(f *os.File) *File {
		file := NewPerfMap(f)
		file.account = p.open()
		return file
	}
}

func TestFilesShareTheirMemory(t *testing.T) {
	p := newPool()
	const room = 4 << 20
	p.open().settle(0, maxBytes-room)
	var text strings.Builder
	for i := range 20_000 {
		fmt.Fprintf(&text, "%x 10 f\n", 0x1000+i*0x100)
	}
	var files []growing
	for i := range 4 {
		g := follow(t, inPool(p))
		g.write(text.String())
		g.want(0x1000, latest, "f")
		if share := room >> (i + 1); g.table.bytes < share*9/10 || g.table.bytes > share*11/10 || !errors.Is(g.Err(), errFull) {
			t.Errorf("file %d holds %d bytes, want %d: %v", i, g.table.bytes, share, g.Err())
		}
		files = append(files, g)
	}
	for _, g := range files {
		g.Close()
	}
	if p.bytes != maxBytes-room {
		t.Errorf("%d bytes have not been given back", p.bytes-maxBytes+room)
	}
}

// Each of these lines touches thousands of buckets. A Read once took them all, which lasted many seconds.
func TestAHostileMapGetsOnlyItsShareOfTheTime(t *testing.T) {
	p := newPool()
	hostile, honest := follow(t, inPool(p)), follow(t, inPool(p))
	hostile.account.quota = quota{burst: 10 * readWork, oneIn: 1 << 30}
	const line = "0 1000000 f\n"
	if _, err := hostile.out.WriteString(strings.Repeat(line, 100_000)); err != nil {
		t.Fatal(err)
	}
	reads := 0
	for hostile.Read() {
		reads++
	}
	if lines := int(hostile.offset) / len(line); reads < 5 || reads > 10 || lines > 50 || !errors.Is(hostile.Err(), errSlow) {
		t.Errorf("%d reads took %d lines: %v", reads, lines, hostile.Err())
	}
	honest.write("1000 10 g\n")
	honest.want(0x1000, latest, "g")

	p.quota = quota{oneIn: 1}
	honest.write("2000 10 h\n")
	honest.want(0x2000, latest, "")
	p.quota = newPool().quota
	honest.write("")
	if honest.want(0x2000, latest, "h"); honest.Err() != nil {
		t.Error(honest.Err())
	}
}

func TestAQuotaComesBack(t *testing.T) {
	q := quota{burst: time.Second, oneIn: 10, used: 2 * time.Second}
	if q.allows(recorder.Time(10*time.Second)) || !q.allows(recorder.Time(11*time.Second)) {
		t.Errorf("a second too much is not paid for by ten: %+v", q)
	}
}

// The work that a Read estimates is to be near its time.
func BenchmarkRead(b *testing.B) {
	for name, line := range map[string]func(i int) string{
		"node": func(i int) string {
			return fmt.Sprintf("%x 1a8 JS:*handler%d /srv/app/node_modules/lib/index.js:%d:13\n", i<<9, i, i)
		},
		"large": func(int) string { return "0 1000000 f\n" },
		"long":  func(i int) string { return fmt.Sprintf("%x 1 JS:%s\n", i, strings.Repeat(" /", maxName/2)) },
		"blank": func(int) string { return "\n" },
	} {
		var data []byte
		for i := 0; len(data) < chunk; i++ {
			data = append(data, line(i)...)
		}
		b.Run(name, func(b *testing.B) {
			var tb table
			for b.Loop() {
				tb.work = 0
				_, _ = new(perfMap).parse(data, &tb, 0)
			}
			b.ReportMetric(float64(tb.work), "estimated-ns/op")
		})
	}
}

func TestTableCountsTheMemoryThatItHolds(t *testing.T) {
	heap := func() int {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int(stats.HeapAlloc)
	}
	for name, kind := range map[string]struct {
		count, size int
		name        string
	}{
		"long signatures": {1000, 16, "void a.b(" + strings.Repeat("int, ", 600) + "int)"},
		"large code":      {20, maxCodeSize, "f"},
	} {
		tb, before := &table{}, heap()
		for i := range kind.count {
			tb.add(parseLine(fmt.Appendf(nil, "%x %x %s", i*kind.size, kind.size, kind.name)))
		}
		if held := heap() - before; held > 2*tb.bytes+1<<20 {
			t.Errorf("%s: the table holds %d bytes, and counts %d", name, held, tb.bytes)
		}
	}
}

// fuzz checks that a parser finds the same whether it gets a file whole or in two parts.
func fuzz(f *testing.F, newParser func() parser) {
	f.Fuzz(func(t *testing.T, data []byte, split uint16) {
		var whole, parts table
		_, _ = newParser().parse(data, &whole, 0)
		p := newParser()
		if used, err := p.parse(data[:min(int(split), len(data))], &parts, 0); err == nil && used <= int64(len(data)) {
			_, _ = p.parse(data[used:], &parts, 0)
		}
		if whole.bytes != parts.bytes && !whole.tired() && !parts.tired() {
			t.Fatalf("%d bytes of entries from the whole, %d from its parts", whole.bytes, parts.bytes)
		}
		for _, bucket := range whole.buckets {
			for _, e := range bucket {
				if e.start >= e.end || e.symbolAt(e.end-1).Name == "" || len(e.symbol.Name) > 2*maxName {
					t.Fatalf("%+v is named %q", e, e.symbol.Name)
				}
			}
		}
	})
}

func FuzzPerfMap(f *testing.F) {
	f.Add([]byte("7f3c4c0057c0 1a8 JS:*fib /app/a.js:3:13\n0x00007f5d2c6e3e20 0x00f8 long Split.spin(long)\n"), uint16(9))
	fuzz(f, func() parser { return &perfMap{} })
}

func FuzzDump(f *testing.F) {
	f.Add([]byte(example), uint16(70))
	f.Add([]byte(header+record(recordLines, 1, uint64(0x1000), uint64(1), uint64(0x1044), uint64(5), "12345\x00")+load(2, 0x1000, 16, "JS:*f /a.js:4:1")), uint16(0))
	fuzz(f, func() parser { return &dump{} })
}
