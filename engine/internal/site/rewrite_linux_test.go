package site

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"xtop/internal/elffile"
	"xtop/internal/symbols"
	"xtop/internal/testenv"
)

func check[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func open(tb testing.TB, path string) *File {
	tb.Helper()
	r := check(os.Open(path))
	tb.Cleanup(func() { r.Close() })
	e := check(elffile.New(r))
	if e.Machine != elf.EM_X86_64 {
		tb.Skip("needs an x86-64 machine")
	}
	return check(New(e, symbols.Options{}))
}

func library(tb testing.TB, name string) string {
	tb.Helper()
	return strings.TrimSpace(string(check(exec.Command(testenv.Tool(tb, "g++"), "-print-file-name="+name).Output())))
}

func only(tb testing.TB, f *File, name string) Func {
	tb.Helper()
	found, err := f.Find(name, nil)
	if err != nil || len(found) != 1 {
		tb.Fatalf("Find(%q) = %v, %v; want one function", name, found, err)
	}
	return found[0]
}

// pointsOf returns the entry of a function and then every way out of it.
func pointsOf(f *File, fn Func) []Point {
	points := []Point{check(f.Entry(fn))}
	exits, _ := f.Exits(fn) // a function that cannot be read has its entry refused too
	for _, tail := range exits.Tails {
		points = append(points, tail.Point)
	}
	return append(points, exits.Returns...)
}

// A rewritten file is a copy with a plan's patches made in it, and one more segment: a counter for each point, and
// the trampolines.
type rewritten struct {
	path     string
	counters map[Point]uint64
	first    uint64 // the address of the file's first segment
}

// rewrite makes the first so many writes of each patch, or all if that is negative.
func rewrite(tb testing.TB, f *File, path string, plan Plan, writes int) rewritten {
	tb.Helper()
	const page = 4096
	roundUp := func(n uint64) uint64 { return (n + page - 1) &^ (page - 1) }
	image := check(os.ReadFile(path))
	var headers []elf.Prog64
	var start uint64
	r := rewritten{path: filepath.Join(tb.TempDir(), filepath.Base(path)), counters: map[Point]uint64{}, first: 1 << 63}
	for _, p := range f.elf.Progs {
		headers = append(headers, elf.Prog64{
			Type: uint32(p.Type), Flags: uint32(p.Flags), Off: p.Off, Vaddr: p.Vaddr, Paddr: p.Paddr, Filesz: p.Filesz, Memsz: p.Memsz, Align: p.Align,
		})
		if p.Type == elf.PT_LOAD {
			start, r.first = roundUp(p.Vaddr+p.Memsz), min(r.first, p.Vaddr)
		}
	}
	for _, p := range plan.Patches {
		start = max(start, roundUp(p.Window(0).Start))
	}
	for _, p := range plan.Patches {
		for _, point := range p.Points {
			r.counters[point] = start + 8*uint64(len(r.counters))
		}
	}
	segment := make([]byte, roundUp(8*uint64(len(r.counters))))
	written := map[uint64]bool{}
	for _, p := range plan.Patches {
		code, err := p.Build(0, start+uint64(len(segment)), func(p Point, addr uint64) []byte { return count(r.counters[p], addr) })
		if err != nil {
			tb.Fatal(err)
		}
		segment = append(segment, code.Text...)
		for n, w := range code.Writes {
			at := image[f.elf.SpanAt(w.Addr).Offset:][:len(w.New)]
			for i := range uint64(len(at)) {
				if written[w.Addr+i] || at[i] != w.Old[i] {
					tb.Fatalf("the write at %#x overlaps another, or misstates the old bytes", w.Addr)
				}
				written[w.Addr+i] = true
			}
			if writes < 0 || n < writes {
				copy(at, w.New)
			}
		}
	}
	// The new segment takes a header that can be spared, and must be the last that is loaded.
	offset, size := roundUp(uint64(len(image))), uint64(len(segment))
	note := slices.IndexFunc(headers, func(h elf.Prog64) bool { return h.Type == uint32(elf.PT_NOTE) || h.Type == uint32(elf.PT_GNU_STACK) })
	headers = append(slices.Delete(headers, note, note+1), elf.Prog64{
		Type: uint32(elf.PT_LOAD), Flags: uint32(elf.PF_R | elf.PF_W | elf.PF_X), Off: offset, Vaddr: start, Paddr: start, Filesz: size, Memsz: size, Align: page,
	})
	check(binary.Encode(image[binary.LittleEndian.Uint64(image[32:]):], binary.LittleEndian, headers))
	image = slices.Concat(image, make([]byte, offset-uint64(len(image))), segment)
	// Another process writes it: a file that this one held open while a test forked could not be executed.
	install := exec.Command("install", "/dev/stdin", r.path)
	install.Stdin = bytes.NewReader(image)
	check(install.Output())
	return r
}

// count returns a hook, to lie at addr, that adds one to a counter.
func count(counter, addr uint64) []byte {
	code := []byte("\x48\x8d\x64\x24\x80\x9c\xf0\x48\xff\x05") // lea -128(%rsp), %rsp; pushf; lock incq counter(%rip)
	code = binary.LittleEndian.AppendUint32(code, uint32(counter-addr-uint64(len(code))-4))
	return append(code, "\x9d\x48\x8d\xa4\x24\x80\x00\x00\x00"...) // popf; lea 128(%rsp), %rsp
}

// A run is a program that has printed "ready" and its result, and waits.
type run struct {
	result string
	pid    int
}

func start(tb testing.TB, cmd *exec.Cmd) run {
	tb.Helper()
	check(cmd.StdinPipe())
	p := testenv.Start(tb, cmd)
	return run{p.Line(tb), p.PID}
}

// counts returns a function that adds up how often the run has passed some points of the file.
func (r rewritten) counts(tb testing.TB, in run) func(...Point) uint64 {
	tb.Helper()
	maps := strings.Split(string(check(os.ReadFile(fmt.Sprintf("/proc/%d/maps", in.pid)))), "\n")
	mapping, _, _ := strings.Cut(maps[slices.IndexFunc(maps, func(line string) bool { return strings.HasSuffix(line, r.path) })], "-")
	bias := check(strconv.ParseUint(mapping, 16, 64)) - r.first
	memory := check(os.Open(fmt.Sprintf("/proc/%d/mem", in.pid)))
	tb.Cleanup(func() { memory.Close() })
	return func(points ...Point) (sum uint64) {
		for _, p := range points {
			if counter := r.counters[p]; counter != 0 {
				var b [8]byte
				check(memory.ReadAt(b[:], int64(bias+counter)))
				sum += binary.LittleEndian.Uint64(b[:])
			}
		}
		return sum
	}
}
