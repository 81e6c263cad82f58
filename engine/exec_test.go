package engine

import (
	"bytes"
	"context"
	"encoding/hex"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
	"unsafe"

	"xtop/engine/internal/emit"
	"xtop/engine/internal/enginetest"
	"xtop/engine/internal/host"
	"xtop/engine/internal/insn"
)

func onEachBackend(t *testing.T, test func(*testing.T, Backend)) {
	for _, backend := range slices.Compact([]Backend{Interpreter, DefaultBackend()}) {
		t.Run(string(backend), func(t *testing.T) { test(t, backend) })
	}
}

func fromHex(tb testing.TB, text string) []byte {
	tb.Helper()
	data, err := hex.DecodeString(strings.ReplaceAll(text, " ", ""))
	if err != nil {
		tb.Fatal(err)
	}
	return data
}

type conformanceCase struct {
	name         string
	code, memory []byte
	want         uint64
}

// conformanceCases reads the bpf_conformance suite.
func conformanceCases(t testing.TB) (cases []conformanceCase) {
	dir := os.Getenv("XTOP_TEST_DATA")
	if dir == "" {
		t.Skip("needs XTOP_TEST_DATA, a folder with bpf-conformance/cases.jsonl")
	}
	data, err := os.ReadFile(filepath.Join(dir, "bpf-conformance", "cases.jsonl"))
	if err != nil {
		t.Fatal(err)
	}
	for line := range bytes.Lines(data) {
		var c struct{ Name, Code, Mem, Result string }
		if err := json.Unmarshal(line, &c); err != nil {
			t.Fatal(err)
		}
		want, err := strconv.ParseUint(c.Result, 0, 64)
		if err != nil {
			t.Fatal(err)
		}
		cases = append(cases, conformanceCase{c.Name, fromHex(t, c.Code), fromHex(t, c.Mem), want})
	}
	if len(cases) < 313 {
		t.Errorf("the suite has only %d cases", len(cases))
	}
	return cases
}

func checkConformance(t *testing.T, exec func(code, memory []byte) (uint64, error)) {
	for _, c := range conformanceCases(t) {
		if got, err := exec(c.code, c.memory); got != c.want || err != nil {
			t.Errorf("%s: got %#x, %v; want %#x", c.name, got, err, c.want)
		}
	}
}

func TestRunConformance(t *testing.T) {
	onEachBackend(t, func(t *testing.T, backend Backend) {
		checkConformance(t, func(code, memory []byte) (uint64, error) { return Exec(t.Context(), backend, code, memory) })
	})
	if host.Supported {
		t.Run("unguarded", func(t *testing.T) { checkConformance(t, execUnguarded) })
	}
}

// execUnguarded runs the code that a verified program gets.
func execUnguarded(code, memory []byte) (uint64, error) {
	p, err := insn.Decode(code)
	if err != nil {
		return 0, err
	}
	p, _ = linkIdentity(p)
	compiled, err := host.Compile(p, emit.Options{})
	if err != nil {
		return 0, err
	}
	loaded, err := host.Load(compiled.Text) // no case calls through the table
	if err != nil {
		return 0, err
	}
	defer loaded.Close()
	defer runtime.KeepAlive(memory)
	return loaded.Call([5]uint64{uint64(uintptr(unsafe.Pointer(unsafe.SliceData(memory)))), uint64(len(memory))}, host.NewStack()), nil
}

const exitHex = " 9500000000000000"

var faultyPrograms = map[string]string{
	"7900000000000000":                  "instruction 0: r0 = *(u64 *)(r0 +0): the access at 0x0 is outside",
	"b7030000ffffffff 7b03000000000000": "instruction 1: *(u64 *)(r3 +0) = r0: the access at 0xffffffffffffffff is outside",
	"7110ffff00000000":                  "outside", // just before the memory
	"7110100000000000":                  "outside", // just after it
	"7910090000000000":                  "outside", // across its end
	"71a0000000000000":                  "outside", // just above the frame
	"79a0f9ff00000000":                  "outside", // across its top
	"720afffd00000000":                  "outside", // just below it
	"db01100000000000":                  "outside",
	"db01040000000000":                  "not aligned",
	"c30af9ff00000000":                  "not aligned",
	"85100000ffffffff":                  "instruction 0: call pc-1: calls nest more than 16 deep",
	"8500000006000000":                  "instruction 0: call 6: there is no such helper",
	"8520000005000000":                  "no such helper",
	"b700000000000000 8d02000000000000": "instruction 1: callx r2: there is no such helper",
	"1811000001000000 0000000000000000": "r1 = map[1]: there is no such helper, map",
	"0500050000000000":                  "outside the program",
	// The frame of a function that has returned.
	"8510000002000000 7100ffff00000000" + exitHex + " bfa0000000000000": "instruction 1: r0 = *(u8 *)(r0 -1): the access",
}

func TestRunFaultyPrograms(t *testing.T) {
	onEachBackend(t, func(t *testing.T, backend Backend) {
		for code, want := range faultyPrograms {
			_, err := Exec(t.Context(), backend, fromHex(t, code+exitHex), make([]byte, 16))
			if _, ok := errors.AsType[*ProgramError](err); !ok || !strings.Contains(err.Error(), want) {
				t.Errorf("%s: got %v, want %q", code, err, want)
			}
		}
		calls := bytes.Repeat(fromHex(t, "8d01000000000000"), insn.MaxSlots/5+1)
		if _, err := Exec(t.Context(), backend, append(calls, fromHex(t, exitHex)...), nil); err == nil || !strings.Contains(err.Error(), "more than") {
			t.Errorf("a program that linking makes too long: got %v", err)
		}
		if _, err := Exec(t.Context(), backend, fromHex(t, "7110000000000000"+exitHex), nil); err == nil {
			t.Error("a program read from empty memory")
		}
	})
}

func TestRunUpToTheLimits(t *testing.T) {
	onEachBackend(t, func(t *testing.T, backend Backend) {
		for name, c := range map[string]struct {
			code string
			want uint64
		}{
			"the last word of memory": {"7a01080007000000 7910080000000000", 7},
			"both ends of the frame":  {"bfa3000000000000 720300fe03000000 7203ffff04000000 71a000fe00000000 71a1ffff00000000 0f10000000000000", 7},
			"the caller's frame":      {"7a0af8ff07000000 bfa1000000000000 8510000001000000" + exitHex + " 7910f8ff00000000", 7},
			"recursion":               {"0700000001000000 1500010010000000 85100000fdffffff", 16},
			"many pauses":             {"b706000000002000 0700000003000000 1706000001000000 5506fdff00000000", 3 << 21},
			"the helper":              {"b701000007000000 8500000005000000", 7},
		} {
			if got, err := Exec(t.Context(), backend, fromHex(t, c.code+exitHex), make([]byte, 16)); got != c.want || err != nil {
				t.Errorf("%s: got %d, %v; want %d", name, got, err, c.want)
			}
		}
		memory := []byte{1, 2, 3}
		if _, err := Exec(t.Context(), backend, fromHex(t, "7201020009000000"+exitHex), memory); err != nil || memory[2] != 9 {
			t.Errorf("after a store the memory is %v: %v", memory, err)
		}
	})
}

// With one thread, the timer and the garbage collector run only if the program makes way for them.
func TestRunEndlessPrograms(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	var tree []byte // twelve levels of fifty calls, with no jump at all
	for range 12 {
		for left := 50; left > 0; left-- {
			tree = append(tree, enginetest.Slot(0x85, 0, 1, 0, left)...)
		}
		tree = append(tree, fromHex(t, exitHex)...)
	}
	onEachBackend(t, func(t *testing.T, backend Backend) {
		for _, code := range [][]byte{fromHex(t, "0500ffff00000000"), fromHex(t, "1500ffff00000000"), tree} {
			ctx, cancel := context.WithCancel(t.Context())
			time.AfterFunc(10*time.Millisecond, func() {
				runtime.GC()
				cancel()
			})
			if _, err := Exec(ctx, backend, slices.Concat(code, fromHex(t, exitHex)), nil); !errors.Is(err, context.Canceled) {
				t.Errorf("%.8x: got %v", code, err)
			}
		}
	})
}

// FuzzExec looks for programs that crash the process. Results are not compared, since they may depend on addresses.
func FuzzExec(f *testing.F) {
	for code := range faultyPrograms {
		f.Add(fromHex(f, code+exitHex))
	}
	code, memory := enginetest.Random(0, false)
	f.Add(code)
	f.Fuzz(func(t *testing.T, code []byte) {
		for _, backend := range []Backend{Interpreter, DefaultBackend()} {
			ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
			_, err := Exec(ctx, backend, code, slices.Clone(memory))
			cancel()
			if _, mistaken := errors.AsType[*ProgramError](err); err != nil && !mistaken && !errors.Is(err, context.DeadlineExceeded) {
				t.Errorf("%s: %v", backend, err)
			}
		}
	})
}
