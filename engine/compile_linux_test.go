//go:build amd64 || arm64

package engine

import (
	"bytes"
	"debug/elf"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"xtop/engine/internal/aot"
	"xtop/engine/internal/insn"
	"xtop/engine/internal/link"
	"xtop/internal/testenv"
)

// A workshop is a folder in which C programs are built and run, under qemu if they are for another processor.
type workshop struct {
	testing.TB
	dir, arch, gcc string
	emulator       []string
}

func newWorkshop(tb testing.TB, arch string) workshop {
	w := workshop{TB: tb, dir: tb.TempDir(), arch: arch, gcc: testenv.Tool(tb, "gcc")}
	if arch != runtime.GOARCH {
		cpu := map[string]string{"amd64": "x86_64", "arm64": "aarch64"}[arch]
		w.gcc, w.emulator = testenv.Tool(tb, cpu+"-linux-gnu-gcc"), []string{testenv.Tool(tb, "qemu-"+cpu+"-static"), "-L", "/usr/" + cpu + "-linux-gnu"}
	}
	return w
}

func (w workshop) write(name string, data []byte) {
	if err := os.WriteFile(filepath.Join(w.dir, name), data, 0o600); err != nil {
		w.Fatal(err)
	}
}

func (w workshop) command(words ...string) *exec.Cmd {
	cmd := exec.Command(words[0], words[1:]...)
	cmd.Dir = w.dir
	return cmd
}

func (w workshop) output(words ...string) string {
	w.Helper()
	text, err := w.command(words...).CombinedOutput()
	if err != nil {
		w.Fatalf("%v: %v\n%s", words, err, text)
	}
	return string(text)
}

// build runs gcc, for which a warning or a relocation of code at run time is an error.
func (w workshop) build(args string) {
	w.Helper()
	w.output(append([]string{w.gcc, "-Wall", "-Wextra", "-Werror", "-I.", "-Wl,--fatal-warnings,-z,text"}, strings.Fields(args)...)...)
}

func (w workshop) program() []string { return append(slices.Clone(w.emulator), "./a.out") }

func (w workshop) compile(name string, data []byte) {
	file, header, err := must(LoadObject(data)).Compile(CompileOptions{Arch: w.arch, Name: name})
	if err != nil {
		w.Fatal(err)
	}
	w.write(name+".o", file)
	w.write(name+".h", header)
}

// linkCases builds a program that prints the result of each case, or of the one whose number it is given.
// The cases write to their memory and so cannot be verified; they enter where verified programs leave the linker.
func (w workshop) linkCases(cases []conformanceCase, flags string) {
	file := must(aot.NewFile(w.arch))
	var declarations, rows strings.Builder
	for i, c := range cases {
		p, _ := linkIdentity(must(insn.Decode(c.code)))
		for at := range p {
			if p[at].Op == insn.CallHelper { // of an unknown helper, which no case comes to
				p[at] = insn.Instruction{Op: insn.Exit}
			}
		}
		if err := file.Add(fmt.Sprint("case", i), &link.Program{Code: p, Frames: link.StackSize}, false); err != nil {
			w.Fatal(c.name, err)
		}
		memory := strings.TrimPrefix(fmt.Sprintf("%#v", append(slices.Clone(c.memory), 0)), "[]byte")
		fmt.Fprintf(&declarations, "run case%d; static _Alignas(8) unsigned char memory%[1]d[] = %s;\n", i, memory)
		fmt.Fprintf(&rows, "{case%d, memory%[1]d, %d},\n", i, len(c.memory))
	}
	w.write("cases.o", file.Bytes())
	w.write("main.c", fmt.Appendf(nil, `#include <stdio.h>
#include <stdlib.h>
#include <time.h>
typedef unsigned long run(void *, unsigned long);
%sstatic struct { run *run; void *memory; unsigned long size; } cases[] = {%s};
static long now(void) { struct timespec t; clock_gettime(CLOCK_MONOTONIC, &t); return t.tv_sec * 1000000000 + t.tv_nsec; }
int main(int argc, char **argv) {
	for (int i = argc > 1 ? atoi(argv[1]) : 0, end = argc > 1 ? i + 1 : %d; i < end && i >= 0; i++) {
		long start = (now(), now());
		unsigned long result = cases[i].run(cases[i].memory, cases[i].size);
		printf("%%lu %%ld\n", result, now() - start);
	}
}`, &declarations, &rows, len(cases)))
	w.build("main.c cases.o " + flags)
}

func checkCompiledConformance(t *testing.T, arch string) {
	t.Parallel()
	cases, w := conformanceCases(t), newWorkshop(t, arch)
	w.linkCases(cases, "")
	lines := strings.Split(strings.TrimSpace(w.output(w.program()...)), "\n")
	if len(lines) != len(cases) {
		t.Fatalf("%d results of %d", len(lines), len(cases))
	}
	for i, c := range cases {
		if got, _, _ := strings.Cut(lines[i], " "); got != fmt.Sprint(c.want) {
			t.Errorf("%s: got %s, want %d", c.name, got, c.want)
		}
	}
}

func TestCompiledConformance(t *testing.T) { checkCompiledConformance(t, runtime.GOARCH) }

// BenchmarkCompiledStart runs each case in a new static process, in turns with one that runs none.
func BenchmarkCompiledStart(b *testing.B) {
	cases, w := conformanceCases(b), newWorkshop(b, runtime.GOARCH)
	w.linkCases(cases, "-static")
	var calls, processes, empty []float64
	timed := func(number int) (text []byte, microseconds float64) {
		start := time.Now()
		text = must(w.command("./a.out", fmt.Sprint(number)).Output())
		return text, float64(time.Since(start).Microseconds())
	}
	for b.Loop() {
		for i := range cases {
			_, without := timed(-1)
			text, with := timed(i)
			var result, call float64
			must(fmt.Sscan(string(text), &result, &call))
			calls, processes, empty = append(calls, call/1000), append(processes, with), append(empty, without)
		}
	}
	for name, times := range map[string][]float64{"first-call": calls, "process": processes, "empty-process": empty} {
		slices.Sort(times)
		b.ReportMetric(times[len(times)/2], "µs/"+name)
	}
	b.ReportMetric(slices.Max(calls), "µs/slowest-first-call")
}

// furnished returns a workshop with rt.o, types.o, and checks.o which uses them.
func furnished(t *testing.T, arch string) workshop {
	w := newWorkshop(t, arch)
	_, data := testenv.BPFObject(t, "runtime", "-DWITHOUT_XTOP")
	w.compile("rt", data)
	_, data = testenv.BPFObject(t, "types")
	w.compile("types", data)
	w.build("-c -fPIC -o checks.o -x c " + testenv.Path(t, "testdata/compiled/checks.c.in"))
	return w
}

func (w workshop) check() {
	w.Helper()
	text := "it"
	if w.emulator != nil { // qemu has no process_vm_readv
		text = ""
	}
	want := fmt.Sprintf("-5%% of %s is fffffffffffffffb\n|[  251] [%-6[1]s] [000a] x  -5|", text)
	if got := w.output(w.program()...); got != want {
		w.Errorf("got %q, want %q", got, want)
	}
}

func TestCompiledMapsAndHelpers(t *testing.T) {
	t.Parallel()
	w := furnished(t, runtime.GOARCH)
	w.build("checks.o rt.o types.o -pthread -pie")
	w.check()
	for _, symbol := range must(must(elf.NewFile(bytes.NewReader(must(os.ReadFile(filepath.Join(w.dir, "rt.o")))))).Symbols()) {
		if symbol.Section == elf.SHN_UNDEF && elf.ST_BIND(symbol.Info) != elf.STB_WEAK {
			t.Errorf("it needs %s", symbol.Name)
		}
	}
}

func TestCompileRefuses(t *testing.T) {
	t.Parallel()
	object := must(LoadObject(runtimeBytes(t)))
	for want, options := range map[string]CompileOptions{
		"refused take_both: the helper output_sample needs xtop": {Arch: "amd64", Name: "rt"},
		`no processor called "mips"`:                             {Arch: "mips", Name: "rt"},
		`cannot start with "a b"`:                                {Arch: "arm64", Name: "a b"},
		"cannot be -1 slots":                                     {Arch: "arm64", Name: "rt", Slots: -1},
	} {
		if _, _, err := object.Compile(options); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}
