package gotab

import (
	"bytes"
	"errors"
	"os"
	"reflect"
	"runtime"
	"strings"
	"testing"

	"xtop/internal/elffile"
	"xtop/internal/testenv"
)

func load(tb testing.TB, path string) (*elffile.File, []byte) {
	tb.Helper()
	image, err := os.ReadFile(path)
	if err != nil {
		tb.Fatal(err)
	}
	f, err := elffile.New(bytes.NewReader(image))
	if err != nil {
		tb.Fatal(err)
	}
	return f, image
}

// ownTable returns the test's own table, and what to add to its addresses to get the running ones.
func ownTable(tb testing.TB) (table *Table, bias uint64) {
	f, _ := load(tb, "/proc/self/exe")
	table, err := New(f)
	if err != nil {
		tb.Fatal(err)
	}
	return table, uint64(reflect.ValueOf(runtime.GC).Pointer()) - named(tb, table, "runtime.GC").Entry
}

func named(tb testing.TB, table *Table, name string) Func {
	for i := range int(table.funcCount) {
		if f, _ := table.Func(table.entry(i)); f.Name() == name {
			return f
		}
	}
	tb.Fatalf("no function is named %s", name)
	return Func{}
}

func TestAgreesWithTheRuntime(t *testing.T) {
	table, bias := ownTable(t)
	inlined := 0
	for pc := table.entry(0); pc < table.entry(int(table.funcCount)); pc += 101 {
		f, ok := table.Func(pc)
		if !ok || pc < f.Entry || pc >= f.End {
			t.Fatalf("Func(%#x) = %+v, %t", pc, f, ok)
		}
		calls := f.Calls(pc)
		if calls == nil {
			continue // padding
		}
		want := runtime.FuncForPC(uintptr(pc + bias))
		file, line := want.FileLine(uintptr(pc + bias))
		// The runtime shortens the type arguments of generic functions.
		name, _, _ := strings.Cut(want.Name(), "[")
		if got := calls[0]; !strings.HasPrefix(got.Name, name) || got.File != file || got.Line != line || f.Entry+bias != uint64(want.Entry()) {
			t.Fatalf("at %#x: %v, want %s %s:%d", pc, calls, want.Name(), file, line)
		}
		inlined += len(calls) - 1
	}
	if inlined == 0 {
		t.Error("no address is in an inlined call")
	}
	if _, ok := table.Func(table.entry(0) - 1); ok {
		t.Error("found a function before the code")
	}
}

func TestWhatAnUnwinderNeeds(t *testing.T) {
	table, _ := ownTable(t)
	for name, want := range map[string]Flags{"runtime.GC": 0, "runtime.goexit": TopFrame | Assembly, "runtime.mcall": SPWrite | Assembly} {
		if got := named(t, table, name).Flags; got != want {
			t.Errorf("%s has flags %b, want %b", name, got, want)
		}
	}
	f := named(t, table, "runtime.GC")
	atEntry, ok := table.SPDelta(f.Entry)
	inBody, _ := table.SPDelta((f.Entry + f.End) / 2)
	if !ok || atEntry != 0 || inBody <= 0 || inBody%8 != 0 {
		t.Errorf("runtime.GC has depth %d at its entry and %d in its body", atEntry, inBody)
	}
}

func TestNotGo(t *testing.T) {
	f, _ := load(t, testenv.Tool(t, "sh"))
	if _, err := New(f); !errors.Is(err, ErrNotGo) {
		t.Errorf("New(sh): %v", err)
	}
}

// FuzzTable overwrites part of a real table, since a whole program is too large an input.
func FuzzTable(f *testing.F) {
	file, image := load(f, "/proc/self/exe")
	table, _ := ownTable(f)
	section := file.Section(".gopclntab")
	for _, offset := range []uint64{0, 8, 32, table.units, table.values, table.funcs, table.funcs + 8*table.funcCount + 8} {
		f.Add(offset, []byte{0xff, 0xff, 0xff, 0xff}, table.entry(0))
	}
	f.Fuzz(func(t *testing.T, offset uint64, patch []byte, pc uint64) {
		place := image[section.Offset+offset%section.Size:]
		defer copy(place, bytes.Clone(place[:min(len(place), len(patch))]))
		copy(place, patch)
		damaged, err := New(file)
		if err != nil {
			return
		}
		if fn, ok := damaged.Func(pc); ok {
			fn.Name()
			fn.SPDelta(pc)
			if calls := fn.Calls(pc); len(calls) > maxInlineDepth+1 {
				t.Errorf("%d calls", len(calls))
			}
		}
	})
}
