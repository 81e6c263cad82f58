package convert_test

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/klauspost/compress/zstd"
	"golang.org/x/text/encoding/unicode"

	"xtop/recorder"
	"xtop/recorder/convert"
	"xtop/recorder/internal/rectest"
	"xtop/recorder/query"
)

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func file(tb testing.TB, contents string) string {
	tb.Helper()
	path := filepath.Join(tb.TempDir(), "profile")
	must(tb, os.WriteFile(path, []byte(contents), 0o600))
	return path
}

func open(tb testing.TB, o convert.OpenOptions, paths ...string) *query.Session {
	tb.Helper()
	s, err := convert.Open(o, paths...)
	must(tb, err)
	tb.Cleanup(func() { _ = s.Close() })
	return s
}

func imported(tb testing.TB, contents string) *query.Session {
	tb.Helper()
	return open(tb, convert.OpenOptions{}, file(tb, contents))
}

func gzipped(text string) string {
	var out bytes.Buffer
	w, _ := gzip.NewWriterLevel(&out, gzip.BestSpeed)
	_, _ = w.Write([]byte(text))
	_ = w.Close()
	return out.String()
}

func zstded(text string) string {
	w, _ := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1))
	return string(w.EncodeAll([]byte(text), nil))
}

func wantPaths(t *testing.T, s *query.Session, f query.Filter, want map[string]int64) {
	t.Helper()
	if got := rectest.CPUPaths(s, f); !maps.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

const (
	foldedText = "main;version 2 30\nmain;[u8\\x3b 4] 5\n 7\n# a comment 9\nmain;version 2 12\n#render;шаг (a.py:3) 9007199254740993\nmain;never 0\n"
	perfText   = `# hostname : node
#
Web Content 2 10/11 [001] 100.000100:       7 cycles:u: 
	ffffffff81000001 do_read+0x1f ([kernel.kallsyms])
	    7f0000000001 (anonymous namespace)::load<int (*)(int)>(int) const+0x2 (/lib/a b.so (deleted))
	          400001 [unknown] (/bin/app)

cc1 12/12 [000] 100.500000:       1 instructions:u: 
	          400002 main (/bin/cc1)

cc1 12/12 [000] 102.000000:      20 cpu_core/cycles/:u: 
	          400003 net/http.(*Client).Do+0x1 (/bin/cc1)
	               0 [unknown] ([unknown])
`
	speedscopeText = `{"profiles": [
{"type": "sampled", "name": "a", "unit": "seconds", "weights": [0.01, 0.02, 0.01], "samples": [[0, 1], [0], [0, 1]]},
{"type": "evented", "name": "b", "unit": "milliseconds", "events": [
  {"type": "O", "frame": 0, "at": 1}, {"type": "O", "frame": 1, "at": 2}, {"type": "C", "frame": 1, "at": 4.5}, {"type": "C", "frame": 0, "at": 6}]}],
"shared": {"frames": [{"name": "main", "file": "a.py", "line": 1, "col": null}, {"name": "caf\u00e9"}]}}
`
	// The annotation begins inside one call and ends inside another.
	traceText = `{"traceEvents": [
{"ph": "X", "cat": "user_annotation", "name": "forward", "pid": 5, "tid": 5, "ts": 1700000000000002.001, "dur": 6},
{"ph": "X", "cat": "python_function", "name": "a.py(1): __enter__", "pid": 5, "tid": 5, "ts": 1700000000000001, "dur": 2},
{"ph": "X", "cat": "python_function", "name": "a.py(9): __exit__", "pid": 5, "tid": 5, "ts": 1700000000000007, "dur": 3},
{"ph": "B", "name": "load", "pid": 5, "tid": "worker", "ts": 1700000000000001}, {"ph": "E", "pid": 5, "tid": "worker", "ts": 1700000000000005},
{"ph": "X", "cat": "kernel", "name": "gemm", "pid": 0, "tid": 7, "ts": 1700000000000020, "dur": 0.5, "args": {"correlation": 3}},
{"ph": "X", "cat": "cuda_runtime", "name": "cudaLaunchKernel", "pid": 5, "tid": 5, "ts": 1700000000000004, "dur": 1, "args": {"correlation": 3}}
], "distributedInfo": {"rank": 3}}
`
	heapText = "heap profile: 1: 64 [3: 192] @ heap/1\n1: 64 [3: 192] @ 0x11 0x21\n"
)

var textFormats = map[string]struct {
	text string
	want map[string]int64
}{
	"folded": {foldedText, map[string]int64{"main;version 2": 42, "main;[u8; 4]": 5, "[no stack]": 7, "#render;шаг": 9007199254740993}},
	"perf script": {perfText, map[string]int64{
		"Web_Content_2;[app];(anonymous namespace)::load<int (*)(int)>;do_read": 7, "cc1;[unknown];net/http.(*Client).Do": 20,
	}},
	"speedscope": {speedscopeText, map[string]int64{"main;café": 22_500_000, "main": 22_500_000}},
	"trace": {traceText, map[string]int64{
		"__enter__": 1001, "__enter__;forward": 999, "forward": 3000, "forward;cudaLaunchKernel": 1000, "forward;__exit__": 1001, "__exit__": 1999, "load": 4000,
	}},
	"pprof": {heapText, map[string]int64{"0x20;0x10": 64}},
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	utf16 := func(order unicode.Endianness) func(string) string {
		return func(s string) string {
			s, _ = unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(strings.ReplaceAll(s, "\n", "\r\n"))
			return s
		}
	}
	variants := map[string]func(string) string{
		"clean": func(s string) string { return s }, "gzip": gzipped, "zstd": zstded,
		"UTF-16LE": utf16(unicode.LittleEndian), "UTF-16BE in gzip": func(s string) string { return gzipped(utf16(unicode.BigEndian)(s)) },
		"BOM": func(s string) string { return "\ufeff" + s }, "no last newline": strings.TrimSpace,
		"CRLF": strings.NewReplacer("\n", "\r\n").Replace, "CR": strings.NewReplacer("\n", "\r").Replace,
		"blank lines":     func(s string) string { return "\n" + strings.ReplaceAll(s, "\n", " \t\n\n") },
		"no blank lines":  strings.NewReplacer("\n\n", "\n").Replace,
		"spaces for tabs": strings.NewReplacer("\t", "    ").Replace,
	}
	for name, format := range textFormats {
		for variant, change := range variants {
			t.Run(name+"/"+variant, func(t *testing.T) {
				s := imported(t, change(format.text))
				if wantPaths(t, s, query.Filter{}, format.want); s.Overview().Import.Format != name {
					t.Errorf("read as %s", s.Overview().Import.Format)
				}
			})
		}
	}
}

func notices(s *query.Session) (text string) {
	for _, n := range s.Overview().Notices {
		text += n.Text + "\n"
	}
	return text
}

func TestHeadingsTabsFractionsAndBadLines(t *testing.T) {
	s := open(t, convert.OpenOptions{SkipBadLines: true}, file(t, "Profile of main\nstack\tcount\na;b\t1.5\na;c\na;d  1.5\na -1\na;e 1e+03\n"))
	wantPaths(t, s, query.Filter{}, map[string]int64{"a;b": 2, "a;d": 1, "a;e": 1000})
	for _, want := range []string{"took line 1, line 2 for a heading", "could not read line 4, line 6", "rounded"} {
		if !strings.Contains(notices(s), want) {
			t.Errorf("no %q in %s", want, notices(s))
		}
	}
}

func TestPerfScriptFields(t *testing.T) {
	for _, text := range []string{
		"Warning: it is perf's own\n   cc1 5 [000] 1.5: cpu-clock:  4004 main+0x1 (/bin/cc1)\n   cc1 5 [000] 1.6: cpu-clock:  4005 main (/bin/cc1)\n",
		"cc1 5\n\t4004 main\n\ncc1 5\n\t4005 main\n",
		"  cc1 5 cycles:  4004 main (/bin/cc1)\n  cc1 5 cycles:  4005 main (/bin/cc1)\n",
		"cc1 5\n\t4004 main (/bin/cc1)\n\ncc1 5\n\t4005 main (/bin/cc1)\n",
		"cc1 5 1.5: sched:sched_switch: prev_pid=5 ==> next: 1\n\t4004 main\n  a.c:3\n\ncc1 5 1.6: PERF_RECORD_EXIT(5:5):(1:1)\ncc1 5 1.7: sched:sched_switch: x\n\t4004 main\n",
	} {
		wantPaths(t, imported(t, text), query.Filter{}, map[string]int64{"cc1;main": 2})
	}
	s := imported(t, perfText)
	o := s.Overview()
	wantPaths(t, s, query.Filter{From: o.Start.Add(time.Second), PIDs: []int{12}}, map[string]int64{"cc1;[unknown];net/http.(*Client).Do": 20})
	if o.Host != "node" || !o.Wall.IsZero() || o.Samples != 2 || o.Duration().Round(time.Microsecond) != 1999900*time.Microsecond {
		t.Errorf("got %+v", o)
	}
	wantPaths(t, open(t, convert.OpenOptions{Measure: "instructions"}, file(t, perfText)), query.Filter{}, map[string]int64{"cc1;main": 1})
}

func TestWhatTorchWritesAndJSONForbids(t *testing.T) {
	const event = `{"ph":"X","name":"C:\Lib\\a` + "\t" + `\"inf","ts":-1,"dur":1,"args":{"a":inf,"b":-nan,"c":[NaN,-Infinity,null,false]}}`
	// The events are many, so that reads end inside them.
	const events = 4000
	s := imported(t, "["+strings.Repeat(event+",", events)+"{}]")
	if rows := s.Profile(query.Filter{}, query.CPU).Top(query.FlameOptions{}); len(rows) != 1 || rows[0].Name != `C:/Lib\a "inf` || rows[0].Total != 1000 {
		t.Errorf("got %+v", rows)
	}
}

func TestNoTimeIsInvented(t *testing.T) {
	s := imported(t, foldedText)
	if o := s.Overview(); !o.Import.Untimed || o.Lasted() || !o.Wall.IsZero() || s.Profile(query.Filter{}, query.CPU).CPUTime != 0 {
		t.Errorf("got %+v", o)
	}
	perfetto, _ := convert.FormatNamed("perfetto")
	if _, err := perfetto.Export(&bytes.Buffer{}, s, convert.Selection{}); err == nil || !strings.Contains(err.Error(), "has no times") {
		t.Errorf("got %v", err)
	}
}

func TestMerging(t *testing.T) {
	r := rectest.New(t, recorder.Options{})
	r.Sample(time.Second, "a")
	r.Finish()
	packed, err := os.ReadFile(r.Path)
	must(t, err)
	folded := file(t, "a 2\n")
	s := open(t, convert.OpenOptions{}, folded, file(t, gzipped(string(packed))), file(t, "a 2\nb 1\n"))
	if wantPaths(t, s, query.Filter{}, map[string]int64{"a": 5, "b": 1}); s.Overview().Duration() > 2*time.Second {
		t.Errorf("the files lie %s apart", s.Overview().Duration())
	}
	for want, other := range map[string]string{"count twice": folded, "inuse_space in bytes, which do not add up": file(t, heapText)} {
		if _, err := convert.Open(convert.OpenOptions{}, folded, other); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestRefusals(t *testing.T) {
	var nested strings.Builder
	for i := range 17000 {
		fmt.Fprintf(&nested, `{"ph":"X","ts":%d,"dur":99},`, i/1000)
	}
	for want, contents := range map[string]string{
		`line 3 does not end in a count: "a;b 1,234". Correct it`: "a 1\r\n\r\na;b 1,234\r\n",
		`line 1 does not end in a count: "a;\x1b[2J"`:             "a;\x1b[2J\na 1\n",
		"line 7 is neither":          strings.Replace(perfText, "\n\n", "\nwhat?\n", 1),
		"line 3: the file ends":      traceText[:200],
		"line 4: invalid character":  strings.Replace(traceText, `"dur": 3`, `"dur": x`, 1),
		`line 4: "dur" is not`:       strings.Replace(traceText, `"dur": 3`, `"dur": inf`, 1),
		"line 1 is a comment":        "// a trace\n" + traceText,
		"line 9: more follows":       traceText + "{}",
		`neither "traceEvents"`:      `{"a": [1]}`,
		"frame 7, and has only 2":    strings.Replace(speedscopeText, "[[0, 1]", "[[0, 7]", 1),
		"3 samples and 2 weights":    strings.Replace(speedscopeText, "0.01, ", "", 1),
		"not an xtop recording, nor": "\x89PNG\r\n\x1a\n\x00\x00\x00\rIHDR",
		"perf script -i":             "PERFILE2\x68\x00",
		"is empty":                   gzipped(" \n"),
		"cut short or damaged":       gzipped(foldedText)[:60],
		"starts as a pprof profile":  "\x0a\x04\x08\x01\x10",
		"add up to over 2^61":        "a 2000000000000000000\nb 2000000000000000000\n",
		"over a year apart":          `[{"ph":"X","ts":0},{"ph":"X","ts":1e15}]`,
		"over 16384 events open":     "[" + nested.String() + `{}]`,
		"compressed past the limits": gzipped(gzipped(gzipped(foldedText))),
	} {
		if s, err := convert.Open(convert.OpenOptions{}, file(t, contents)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, %v, want %q", s, err, want)
		}
	}
	if _, err := convert.Open(convert.OpenOptions{Measure: "cpu"}, file(t, heapText)); err == nil || !strings.Contains(err.Error(), "alloc_space, inuse_objects") {
		t.Errorf("got %v", err)
	}
}
