package elffile_test

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"errors"
	"io"
	"os"
	"os/exec"
	"slices"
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

func library(tb testing.TB, flags ...string) string {
	return testenv.Compile(tb, "gcc", "symbols/calls.c", append(flags, "-O2", "-g", "-shared", "-fPIC")...)
}

func TestLookup(t *testing.T) {
	for _, style := range []string{"gnu", "sysv"} {
		f, _ := load(t, library(t, "-Wl,--build-id=0x0123456789,--hash-style="+style))
		if id := f.BuildID(); id != "0123456789" {
			t.Errorf("BuildID() = %q", id)
		}
		symbols, _ := f.Symbols()
		for name, exported := range map[string]bool{"work": true, "sized": true, "unsized": true, "hidden": false, "sink": false} {
			want := symbols[slices.IndexFunc(symbols, func(s elf.Symbol) bool { return s.Name == name })].Value
			if addr, ok := f.Lookup(name); !ok || addr != want {
				t.Errorf("%s: Lookup(%s) = %#x, %t, want %#x", style, name, addr, ok, want)
			}
			if _, ok := f.LookupDynamic(name); ok != exported {
				t.Errorf("%s: LookupDynamic(%s) = %t", style, name, ok)
			}
		}
		for _, name := range []string{"puts", "idden", "calls.c", "missing"} {
			if addr, ok := f.Lookup(name); ok {
				t.Errorf("%s: found %s at %#x", style, name, addr)
			}
		}
		want := f.Dynsym().Len()
		if f.Sections = nil; f.Dynsym().Len() != want {
			t.Errorf("%s: %d dynamic symbols without section headers, want %d", style, f.Dynsym().Len(), want)
		}
	}
}

func TestLookupTakesTheDefaultVersion(t *testing.T) {
	path, err := exec.Command(testenv.Tool(t, "gcc"), "-print-file-name=libc.so.6").Output()
	if err != nil {
		t.Fatal(err)
	}
	f, _ := load(t, strings.TrimSpace(string(path)))
	symbols, _ := f.DynamicSymbols()
	if len(symbols) == 0 {
		t.Fatal("libc exports nothing")
	}
	for _, s := range symbols {
		if s.Section == elf.SHN_UNDEF || s.VersionIndex.IsHidden() {
			continue
		}
		direct := elf.ST_TYPE(s.Info) != elf.STT_GNU_IFUNC
		if addr, ok := f.Lookup(s.Name); ok != direct || ok && addr != s.Value {
			t.Errorf("Lookup(%s) = %#x, %t, want %#x, %t", s.Name, addr, ok, s.Value, direct)
		}
	}
}

func TestSearchCrossesItsBuffers(t *testing.T) {
	_, image := load(t, library(t))
	base := uint64(len(image))
	f, err := elffile.New(bytes.NewReader(append(image, bytes.Repeat([]byte("pattern"), 100_000)...)))
	if err != nil {
		t.Fatal(err)
	}
	var next uint64
	for offset := range f.Search(elffile.Span{Offset: base, Size: 1 << 40}, []byte("pattern")) {
		if offset != next {
			t.Fatalf("match at %d, want %d", offset, next)
		}
		next += 7
	}
	if next != 700_000 {
		t.Errorf("the matches end at %d", next)
	}
}

func TestSectionData(t *testing.T) {
	f, _ := load(t, library(t, "-Wl,--compress-debug-sections=zstd"))
	section := f.Section(".debug_info")
	want, _ := section.Data()
	if got, err := f.SectionData(section.Name, section.Size); err != nil || len(got) == 0 || !bytes.Equal(got, want) {
		t.Errorf("got %d bytes and %v, want %d", len(got), err, len(want))
	}
	if _, err := f.SectionData(section.Name, section.Size-1); !errors.Is(err, elffile.ErrTooLarge) {
		t.Errorf("over the limit: %v", err)
	}
	section.Size, section.FileSize = 1<<50, 1<<50
	if _, err := f.SectionData(section.Name, 1<<60); err == nil {
		t.Error("a section that the file cannot hold was read")
	}
}

func TestUnusableSectionHeadersAreLeftOut(t *testing.T) {
	intact, image := load(t, library(t))
	want, _ := intact.Lookup("work")
	headers := binary.LittleEndian.Uint64(image[0x28:])
	boasting := bytes.Clone(image)
	binary.LittleEndian.PutUint64(boasting[len(image)-32:], 1<<40) // the size of the last section, which holds the names
	for what, r := range map[string]io.ReaderAt{"cut off": bytes.NewReader(image[:headers+100]), "a terabyte of names": sparse(boasting)} {
		f, err := elffile.New(r)
		if err != nil {
			t.Fatalf("%s: %v", what, err)
		}
		if addr, _ := f.Lookup("work"); addr != want || len(f.Sections) != 0 {
			t.Errorf("%s: %d sections, and work at %#x, want %#x", what, len(f.Sections), addr, want)
		}
	}
}

// sparse is a file that goes on with zeros for ever.
type sparse []byte

func (s sparse) ReadAt(b []byte, offset int64) (int, error) {
	clear(b[copy(b, s[min(offset, int64(len(s))):]):])
	return len(b), nil
}

func FuzzFile(f *testing.F) {
	for _, style := range []string{"gnu", "sysv"} {
		_, image := load(f, library(f, "-gz", "-Wl,--gc-sections,-z,noseparate-code,--hash-style="+style))
		f.Add(image)
	}
	f.Fuzz(func(t *testing.T, image []byte) {
		file, err := elffile.New(bytes.NewReader(image))
		if err != nil {
			return
		}
		file.BuildID()
		file.Lookup("work")
		file.Lookup("hidden")
		if data, _ := file.SectionData(".debug_info", 1<<20); len(data) > 1<<20 {
			t.Errorf("%d bytes pass the limit", len(data))
		}
		file.Sections = nil
		for r := range file.Relocations() {
			s, _ := file.Dynsym().At(r.Symbol)
			file.Dynsym().Name(s.NameOffset)
		}
	})
}
