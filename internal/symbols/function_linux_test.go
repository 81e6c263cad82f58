package symbols

import (
	"bytes"
	"debug/elf"
	"fmt"
	"math/rand/v2"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"xtop/internal/elffile"
	"xtop/internal/target"
	"xtop/internal/testenv"
	"xtop/recorder"
)

// Hard case C14.
func TestNamesWithEveryLinker(t *testing.T) {
	for _, build := range []string{
		"gcc -pie -fPIE", "gcc -static", "gcc -fcf-protection -Wl,-z,ibtplt", "gcc -fuse-ld=gold",
		"clang-19 -fuse-ld=lld -pie -fPIE", "clang-19 -fuse-ld=lld -no-pie", "clang-19 -fuse-ld=lld -shared -fPIC",
	} {
		t.Run(build, func(t *testing.T) {
			t.Parallel()
			words := strings.Fields(build)
			path := testenv.Compile(t, words[0], "symbols/calls.c", append(words[1:], "-O2")...)
			functions, s := functionsOf(t, path), symbolizer(t, path)
			for symbol, want := range map[string]string{"main": "main", "hidden": "hidden", "work_with_a_longer_name": "work", "_alias": "sized"} {
				f := functions[symbol]
				expectName(t, s, f.Value, want)
				expectName(t, s, f.Value+f.Size-1, want)
			}
			if words[0] == "gcc" {
				expectName(t, s, functions["hidden.cold"].Value, "hidden")
			}
			gap := functions["sized"].Value + 2
			expectName(t, s, gap, fmt.Sprintf("calls+%#x", gap))

			stubs := regexp.MustCompile(`(?m)^([0-9a-f]+) <(\w+@plt)>:`).FindAllStringSubmatch(run(t, "objdump", "-d", "-j.plt", "-j.plt.got", "-j.plt.sec", path), -1)
			if len(stubs) == 0 && words[1] != "-static" {
				t.Error("objdump shows no stubs")
			}
			for _, stub := range stubs {
				addr, _ := strconv.ParseUint(stub[1], 16, 64)
				expectName(t, s, addr+1, stub[2])
			}
		})
	}
}

// withUnwindTables names the file at path as if unwind tables covered the given functions.
func withUnwindTables(t *testing.T, path, label string, covered ...elf.Symbol) recorder.Symbolizer {
	return New(openELF(t, path), Options{Path: label, FuncStart: func(addr uint64) (uint64, bool) {
		for _, f := range covered {
			if addr-f.Value < f.Size {
				return f.Value, true
			}
		}
		return 0, false
	}})
}

func TestStrippedLibrary(t *testing.T) {
	t.Parallel()
	full := testenv.Compile(t, "gcc", "symbols/calls.c", "-O2", "-shared", "-fPIC")
	functions, stripped := functionsOf(t, full), full+".stripped"
	hidden, unsized := functions["hidden"], elf.Symbol{Value: functions["sized"].Value + 16, Size: 3}
	run(t, "objcopy", "--strip-all", full, stripped)
	run(t, "llvm-objcopy-19", "--strip-sections", full, full+".bare")
	for _, path := range []string{stripped, full + ".bare"} {
		s := withUnwindTables(t, path, "/lib/libcalls.so", hidden)
		expectName(t, s, functions["work"].Value+1, "work")
		for _, addr := range []uint64{hidden.Value, hidden.Value + hidden.Size - 1} {
			expectName(t, s, addr, fmt.Sprintf("libcalls.so+%#x", hidden.Value))
		}
		// Only exports are listed, so nothing says where a symbol without a size ends.
		expectName(t, s, unsized.Value+1, fmt.Sprintf("libcalls.so+%#x", unsized.Value+1))
	}
	expectName(t, withUnwindTables(t, stripped, "", unsized), unsized.Value+1, "unsized")
	expectName(t, withUnwindTables(t, full, ""), unsized.Value+1, "unsized")

	t.Run("with MiniDebugInfo", func(t *testing.T) {
		run(t, "objcopy", "--only-keep-debug", full, full+".mini")
		run(t, "xz", full+".mini")
		run(t, "objcopy", "--add-section", ".gnu_debugdata="+full+".mini.xz", stripped)
		expectName(t, symbolizer(t, stripped), hidden.Value, "hidden")
	})
}

// Hard case C12.
func TestVDSO(t *testing.T) {
	self, err := target.Open(os.Getpid())
	if err != nil {
		t.Fatal(err)
	}
	mappings, _ := self.Mappings()
	i := slices.IndexFunc(mappings, func(m target.Mapping) bool { return m.Path == "[vdso]" })
	if i < 0 {
		t.Skip("needs a kernel with a vDSO")
	}
	image := make([]byte, mappings[i].End-mappings[i].Start)
	if _, err := self.ReadMemory(image, mappings[i].Start); err != nil {
		t.Fatal(err)
	}
	f, err := elffile.New(bytes.NewReader(image))
	if err != nil {
		t.Fatal(err)
	}
	addr, _ := f.Lookup("__vdso_clock_gettime")
	expectName(t, New(f, Options{Path: "[vdso]"}), addr+1, "clock_gettime")
}

func TestVDSOFunctionThatIsOneJump(t *testing.T) {
	t.Parallel()
	full := testenv.Compile(t, "gcc", "symbols/calls.c", "-O2", "-shared", "-fPIC")
	hidden := functionsOf(t, full)["hidden"]
	run(t, "strip", full)
	expectName(t, withUnwindTables(t, full, "[vdso]", hidden), hidden.Value+1, "jump")
}

func TestRustAndCxxNames(t *testing.T) {
	for build, want := range map[string]string{
		"g++ templates.cc -O0":                           "shapes::Grid<int>::median",
		"rustc generics.rs -Cprefer-dynamic":             "generics::Grid::total",
		"rustc generics.rs -Csymbol-mangling-version=v0": "<generics::Grid>::total",
	} {
		t.Run(build, func(t *testing.T) {
			t.Parallel()
			words := strings.Fields(build)
			path := testenv.Compile(t, words[0], "symbols/"+words[1], words[2:]...)
			s, found := symbolizer(t, path), false
			for _, f := range functionsOf(t, path) {
				name := s.Function(f.Value).Name
				// Recent compilers mangle in the second way by default.
				if found = found || name == want || name == "<generics::Grid>::total"; strings.HasPrefix(name, "_Z") || strings.HasPrefix(name, "_R") {
					t.Errorf("%s is not demangled", name)
				}
			}
			if !found {
				t.Errorf("no function is named %s", want)
			}
		})
	}
}

func FuzzFile(f *testing.F) {
	for _, build := range [][]string{{"gcc", "-gdwarf-4"}, {"gcc", "-g", "-gz"}, {"clang-19", "-g", "-ffunction-sections"}} {
		path := testenv.Compile(f, build[0], "symbols/calls.c", append(build[1:], "-O2", "-shared", "-fPIC", "-Wl,--gc-sections,-z,noseparate-code")...)
		image, err := os.ReadFile(path)
		if err != nil {
			f.Fatal(err)
		}
		f.Add(image, functionsOf(f, path)["hidden"].Value)
	}
	f.Fuzz(func(t *testing.T, image []byte, addr uint64) { askAround(t, image, addr) })
}

func TestDamagedFiles(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(1, 2))
	for _, compiler := range []string{"gcc", "clang-19"} {
		path := testenv.Compile(t, compiler, "symbols/calls.c", "-O2", "-g", "-ffunction-sections", "-Wl,--gc-sections")
		intact, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		sections, addr := openELF(t, path).Sections, functionsOf(t, path)["hidden"].Value
		for range 1000 {
			image, start, size := bytes.Clone(intact), uint64(0), uint64(len(intact))
			if s := sections[random.IntN(len(sections))]; s.Size > 0 && s.Type != elf.SHT_NOBITS {
				start, size = s.Offset, s.Size
			}
			for range 1 + random.IntN(4) {
				image[start+random.Uint64N(size)] = []byte{0, 0x80, 0xff, byte(random.Uint32())}[random.IntN(4)]
			}
			askAround(t, image, addr)
		}
	}
}

func askAround(t *testing.T, image []byte, addr uint64) {
	file, err := elffile.New(bytes.NewReader(image))
	if err != nil {
		return
	}
	s := New(file, Options{Path: "[vdso]", FuncStart: func(addr uint64) (uint64, bool) { return addr &^ 15, addr%2 == 0 }})
	for a := addr - 256; a != addr+256; a += 16 {
		if name := s.Function(a).Name; name == "" || len(name) > maxName+len("@plt") {
			t.Fatalf("Function(%#x) = %q", a, name)
		}
		s.Source(a)
	}
}

// BenchmarkFirstName is the delay that one large library adds to the first flame graph.
func BenchmarkFirstName(b *testing.B) {
	path := strings.TrimSpace(run(b, "llvm-config-19", "--libdir")) + "/libLLVM.so"
	f, addrs := openELF(b, path), addressesOf(b, path, 1)
	b.ReportAllocs()
	for b.Loop() {
		New(f, Options{Path: path}).Function(addrs[0])
	}
}

func BenchmarkLibc(b *testing.B) {
	path := strings.TrimSpace(run(b, "gcc", "-print-file-name=libc.so.6"))
	f, addrs := openELF(b, path), addressesOf(b, path, 1000)
	for name, ask := range map[string]func(recorder.Symbolizer, uint64){
		"1000 names": func(s recorder.Symbolizer, addr uint64) { s.Function(addr) },
		"1000 lines": func(s recorder.Symbolizer, addr uint64) { s.Source(addr) },
	} {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				s := New(f, Options{Path: path, Open: os.Open})
				for _, addr := range addrs {
					ask(s, addr)
				}
			}
		})
	}
}
