package symbols

import (
	"bytes"
	"debug/elf"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"xtop/internal/testenv"
	"xtop/recorder"
)

// addressesOf returns about count addresses, spread evenly over the code of a file's functions.
func addressesOf(tb testing.TB, path string, count uint64) []uint64 {
	var total uint64
	functions := functionsOf(tb, path)
	for _, s := range functions {
		total += s.Size
	}
	var addrs []uint64
	var offset uint64
	for _, name := range slices.Sorted(maps.Keys(functions)) {
		s := functions[name]
		for ; offset < s.Size; offset += max(1, total/count) {
			addrs = append(addrs, s.Value+offset)
		}
		offset -= s.Size
	}
	return addrs
}

// agreeWithLLVM compares what s says of the addresses with what llvm-symbolizer reads from reference.
func agreeWithLLVM(t *testing.T, s recorder.Symbolizer, reference string, addrs []uint64) {
	t.Helper()
	cmd := exec.Command(testenv.Tool(t, "llvm-symbolizer-19", "llvm-symbolizer"), "--output-style=JSON", "--no-demangle", "--no-debuginfod", "-e", reference)
	cmd.Stdin = strings.NewReader(strings.ReplaceAll(strings.Trim(fmt.Sprintf("%#x", addrs), "[]"), " ", "\n"))
	out, err := cmd.Output()
	if err != nil {
		t.Fatal(err)
	}
	answers := json.NewDecoder(bytes.NewReader(out))
	inlined, wrong := 0, 0
	for _, addr := range addrs {
		var answer struct {
			Symbol []struct {
				FunctionName, FileName string
				Line                   int
			}
		}
		if err := answers.Decode(&answer); err != nil {
			t.Fatal(err)
		}
		if answer.Symbol[0].Line == 0 {
			continue
		}
		var want []recorder.Symbol
		got := s.Source(addr)
		for i, call := range answer.Symbol {
			symbol := recorder.Symbol{Name: Demangle(call.FunctionName), File: filepath.Clean(call.FileName), Line: call.Line}
			if i == len(answer.Symbol)-1 {
				symbol.Name = s.Function(addr).Name
			} else if i < len(got) && strings.HasPrefix(symbol.Name, "__GI_") {
				symbol.Name = got[i].Name // LLVM gives glibc's internal alias, we the name in the source
			}
			if i < len(got) && !filepath.IsAbs(symbol.File) && strings.HasSuffix(symbol.File, "/"+got[i].File) {
				symbol.File = got[i].File // LLVM doubles a relative compilation directory
			}
			want = append(want, symbol)
		}
		if !slices.Equal(got, want) {
			t.Errorf("Source(%#x)\n got %v\nwant %v", addr, got, want)
			if wrong++; wrong == 5 {
				t.FailNow()
			}
		}
		inlined += len(want) - 1
	}
	if inlined == 0 {
		t.Errorf("none of %d addresses is in an inlined call", len(addrs))
	}
}

// expectInlinedCalls looks for the known lines of calls.c, built as unstripped.
func expectInlinedCalls(t *testing.T, s recorder.Symbolizer, unstripped string) {
	t.Helper()
	file := testenv.Path(t, "testdata/symbols/calls.c")
	want := []recorder.Symbol{{Name: "inner", File: file, Line: 9}, {Name: "outer", File: file, Line: 13}, {Name: "hidden", File: file, Line: 18}}
	hidden := functionsOf(t, unstripped)["hidden"]
	for addr := hidden.Value; addr < hidden.Value+hidden.Size; addr++ {
		if slices.Equal(s.Source(addr), want) {
			return
		}
	}
	t.Errorf("no address of hidden has the calls %v", want)
}

func TestSourceOfTheSystemsLibc(t *testing.T) {
	t.Parallel()
	libc := strings.TrimSpace(run(t, "gcc", "-print-file-name=libc.so.6"))
	debug := buildIDPaths(openELF(t, libc).BuildID())[0]
	if _, err := os.Stat(debug); err != nil {
		t.Skip("needs libc6-dbg")
	}
	agreeWithLLVM(t, symbolizer(t, libc), debug, addressesOf(t, debug, 2000))
}

// Hard case C15.
func TestCompressedSections(t *testing.T) {
	t.Parallel()
	plain := testenv.Compile(t, "g++", "symbols/templates.cc", "-O2", "-g", "-fno-eliminate-unused-debug-types")
	if size := openELF(t, plain).Section(".debug_info").Size; size <= maxExpandedInMemory {
		t.Fatalf(".debug_info of %d bytes does not exercise the temporary file", size)
	}
	for _, method := range []string{"zlib", "zstd"} {
		packed := plain + "." + method
		run(t, "objcopy", "--compress-debug-sections="+method, plain, packed)
		if s := openELF(t, packed).Section(".debug_info"); s.FileSize >= s.Size {
			t.Fatalf("objcopy did not compress with %s", method)
		}
		agreeWithLLVM(t, symbolizer(t, packed), plain, addressesOf(t, plain, 300))

		huge := openELF(t, packed)
		huge.Section(".debug_info").Size = maxExpandedSection + 1
		s, main := New(huge, Options{}), functionsOf(t, plain)["main"].Value
		if calls := s.Source(main); calls != nil {
			t.Errorf("a section over the limit gave %v", calls)
		}
		expectName(t, s, main, "main")
	}
}

// Hard case C15.
func TestDebugFiles(t *testing.T) {
	t.Parallel()
	for _, buildID := range []string{"sha1", "none"} {
		full := testenv.Compile(t, "gcc", "symbols/calls.c", "-O2", "-g", "-Wl,--build-id="+buildID)
		stale := testenv.Compile(t, "gcc", "symbols/calls.c", "-O1", "-g", "-Wl,--build-id="+buildID)
		debug, stripped := full+".debug", full+".stripped"
		run(t, "objcopy", "--only-keep-debug", "--compress-debug-sections=zlib", full, debug)
		run(t, "objcopy", "--strip-all", "--add-gnu-debuglink="+debug, full, stripped)
		hidden := functionsOf(t, full)["hidden"].Value

		places := []string{"/app/calls.debug", "/app/.debug/calls.debug", "/usr/lib/debug/app/calls.debug"}
		for _, place := range append(places, buildIDPaths(openELF(t, full).BuildID())...) {
			rootWith := func(file string) recorder.Symbolizer {
				return New(openELF(t, stripped), Options{Path: "/app/calls", Open: func(path string) (*os.File, error) {
					if path != place {
						return nil, os.ErrNotExist
					}
					return os.Open(file)
				}})
			}
			expectName(t, rootWith(debug), hidden, "hidden")
			expectInlinedCalls(t, rootWith(debug), full)
			expectName(t, rootWith(stale), hidden, fmt.Sprintf("calls+%#x", hidden))
			if calls := rootWith(stale).Source(hidden); calls != nil {
				t.Errorf("another build's file at %s gave %v", place, calls)
			}
		}
	}
}

func TestGo(t *testing.T) {
	testenv.Tool(t, "clang-19")
	for _, build := range []struct{ cgo, mode, link string }{
		{"0", "exe", ""}, {"0", "pie", ""}, {"1", "exe", "-linkmode=internal"}, {"1", "pie", "-linkmode=external -extld=clang-19 -extldflags=-fuse-ld=lld"},
	} {
		t.Run(fmt.Sprint(build), func(t *testing.T) {
			t.Parallel()
			full := filepath.Join(t.TempDir(), "gocalls")
			cmd := exec.Command(testenv.Tool(t, "go"), "build", "-buildvcs=false", "-buildmode="+build.mode, "-ldflags=-w "+build.link, "-o", full)
			cmd.Dir, cmd.Env = testenv.Path(t, "testdata/symbols/gocalls"), append(os.Environ(), "CGO_ENABLED="+build.cgo)
			if out, err := cmd.CombinedOutput(); err != nil {
				t.Fatalf("%v\n%s", err, out)
			}
			run(t, "objcopy", "--strip-all", full, full+".stripped")
			offset, want, _ := strings.Cut(run(t, full), "\n")
			var addr uint64
			if _, err := fmt.Sscan(offset, &addr); err != nil {
				t.Fatal(err)
			}
			functions := functionsOf(t, full)
			addr += functions["main.work"].Value

			// Older releases let a C linker merge the table into other data, which leaves only a search.
			nameless := openELF(t, full+".stripped")
			nameless.Sections = slices.DeleteFunc(nameless.Sections, func(s *elf.Section) bool { return s.Name == ".gopclntab" || s.Name == ".go.module" })
			for _, s := range []recorder.Symbolizer{symbolizer(t, full), symbolizer(t, full+".stripped"), New(nameless, Options{})} {
				expectName(t, s, addr, "main.work")
				expectName(t, s, functions["runtime.goexit.abi0"].Value, "runtime.goexit")
				var got string
				for _, call := range s.Source(addr) {
					got += fmt.Sprintln(call.Name, call.File, call.Line)
				}
				if got != want {
					t.Errorf("Source gives\n%sand the runtime\n%s", got, want)
				}
			}
			if twice, ok := functions["twice"]; ok {
				expectName(t, symbolizer(t, full), twice.Value, "twice")
				expectName(t, symbolizer(t, full+".stripped"), twice.Value, fmt.Sprintf("gocalls.stripped+%#x", twice.Value))
			}
		})
	}
}
