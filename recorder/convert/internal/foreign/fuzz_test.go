package foreign

import (
	"bytes"
	"io"
	"math/big"
	"os"
	"path/filepath"
	"testing"

	"xtop/recorder/query"
)

// fuzz checks that a parser either refuses its input or writes a whole recording with the total that it counted.
func fuzz(f *testing.F, read func(*converter, io.Reader) error, seeds ...string) {
	for _, seed := range seeds {
		f.Add([]byte(seed))
	}
	path := filepath.Join(f.TempDir(), "recording")
	f.Fuzz(func(t *testing.T, data []byte) {
		out, err := os.Create(path)
		if err != nil {
			t.Fatal(err)
		}
		defer out.Close()
		c := &converter{out: out, Options: Options{SkipBadLines: len(data)%2 == 0}}
		err = read(c, bytes.NewReader(data))
		if closeErr := c.close(); closeErr != nil {
			t.Fatal(closeErr)
		}
		if err != nil || c.err != nil || c.writer == nil {
			return
		}
		s, err := query.Open(path)
		if err != nil {
			t.Fatal(err)
		}
		defer s.Close() //nolint:errcheck // only read
		p, want := s.Profile(query.Filter{}, query.CPU), c.totals[0]
		if !p.IsSamples() {
			want = c.totals[1]
		}
		s.Launches(query.Filter{})
		if o := s.Overview(); p.Total != want || o.Damaged || o.Truncated || o.Lost > 0 {
			t.Errorf("a total of %d, want %d, in %+v", p.Total, want, o)
		}
	})
}

func FuzzFolded(f *testing.F) {
	fuzz(f, (*converter).readFolded, "title\na;b 2 1\r\n 3\nf (a.py:1);g_[k]\t1.5e1")
}

func FuzzPerfScript(f *testing.F) {
	fuzz(f, (*converter).readPerfScript, "a b 1/2 [0] 1.5: 3 cycles:u:\n\tf La/b;::c->d(e)+0x1 (/tmp/perf-1.map)\n  a.c:1\n\na 1 2.5: 1 cycles:u: f g (h)", "a 1\n\tf g (h)\n")
}

func FuzzPprof(f *testing.F) {
	fuzz(f, (*converter).readPprof, "heap profile: 1: 64 [3: 192] @ heap/2\n1: 64 [3: 192] @ 0x11 0x21\n",
		"--- contentionz 1 ---\ncycles/second = 1000\nsampling period = 1\n 19 27 @ 0xb 0xc\n",
		"\x0a\x04\x08\x01\x10\x02\x12\x04\x08\x01\x10\x03\x22\x06\x08\x01\x22\x02\x08\x01\x2a\x04\x08\x01\x10\x01\x32\x00\x32\x07samples\x32\x05count")
}

func FuzzSpeedscope(f *testing.F) {
	fuzz(f, (*converter).readJSON, `{"shared":{"frames":[{"name":"a"}]},"profiles":[{"unit":"none","samples":[[0,0],[]],"weights":[1.5,2]}]}`,
		`{"profiles":[{"unit":"seconds","events":[{"type":"O","frame":0,"at":1},{"type":"C","frame":0,"at":2}]}],"shared":{"frames":[{}]}}`)
}

func FuzzTrace(f *testing.F) {
	fuzz(f, (*converter).readJSON, `[{"ph":"B","ts":1,"tid":"a"},{"ph":"X","cat":"python_function","name":"<a at 0x1>","ts":2,"dur":3,"tid":"a"}]`,
		`{"traceEvents":[{"ph":"X","cat":"kernel","ts":2,"dur":1,"args":{"correlation":1}},{"ph":"X","cat":"cuda_runtime","name":"cudaGraphLaunch","ts":1,"dur":1,"args":{"correlation":1}},`+
			`{"ph":"X","name":"ProfilerStep#1","ts":0,"dur":9}]}`)
}

func FuzzAnyFile(f *testing.F) {
	fuzz(f, func(c *converter, r io.Reader) error {
		defer c.input.close()
		text, err := c.input.open(r)
		if err != nil {
			return err
		}
		return c.read(text)
	}, "\xff\xfea\x00 \x001\x00", "\x28\xb5\x2f\xfd\x20\x03\x19\x00\x00a 1", "\x1f\x8b\x08\x00\x00\x00\x00\x00\x00\x03\x4b\x54\x30\x04\x00")
}

func TestDecimalIsExact(t *testing.T) {
	for _, text := range []string{"0", "7", "1.5", "1.", "1700000000000002.001", "12.3459", "1e3", "-2.25"} {
		exact, _ := new(big.Rat).SetString(text)
		exact.Mul(exact, big.NewRat(1000, 1))
		if got, ok := decimal([]byte(text), 3); !ok || got != new(big.Int).Quo(exact.Num(), exact.Denom()).Int64() {
			t.Errorf("%s gives %d, %v", text, got, ok)
		}
	}
	for _, text := range []string{"", "x", "1.2.3", "NaN", "1e99", "99999999999999999"} {
		if got, ok := decimal([]byte(text), 3); ok {
			t.Errorf("%q gives %d", text, got)
		}
	}
}
