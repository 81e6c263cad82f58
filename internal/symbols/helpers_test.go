package symbols

import (
	"debug/elf"
	"os"
	"os/exec"
	"testing"

	"xtop/internal/elffile"
	"xtop/internal/testenv"
	"xtop/recorder"
)

func openELF(tb testing.TB, path string) *elffile.File {
	tb.Helper()
	file, err := os.Open(path)
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() { file.Close() })
	f, err := elffile.New(file)
	if err != nil {
		tb.Fatal(err)
	}
	return f
}

func symbolizer(tb testing.TB, path string) recorder.Symbolizer {
	tb.Helper()
	return New(openELF(tb, path), Options{Path: path, Open: os.Open})
}

// functionsOf returns a file's function symbols by name, as the standard library reads them.
func functionsOf(tb testing.TB, path string) map[string]elf.Symbol {
	tb.Helper()
	f := openELF(tb, path)
	static, _ := f.Symbols()
	dynamic, _ := f.DynamicSymbols()
	functions := map[string]elf.Symbol{}
	for _, s := range append(dynamic, static...) {
		if elf.ST_TYPE(s.Info) == elf.STT_FUNC && s.Section != elf.SHN_UNDEF {
			functions[s.Name] = s
		}
	}
	return functions
}

func run(tb testing.TB, tool string, args ...string) string {
	tb.Helper()
	out, err := exec.Command(testenv.Tool(tb, tool), args...).CombinedOutput()
	if err != nil {
		tb.Fatalf("%s %v: %v\n%s", tool, args, err, out)
	}
	return string(out)
}

func expectName(t *testing.T, s recorder.Symbolizer, addr uint64, want string) {
	t.Helper()
	if got := s.Function(addr).Name; got != want {
		t.Errorf("Function(%#x) = %q, want %q", addr, got, want)
	}
}
