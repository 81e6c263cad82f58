package dyld

import (
	"bytes"
	"debug/macho"
	"encoding/binary"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"xtop/internal/elffile"
	"xtop/internal/machofile"
	"xtop/internal/symbols"
	"xtop/internal/testenv"
	"xtop/internal/testenv/machotest"
	"xtop/internal/unwind"
	"xtop/recorder"
)

// The tests of Mach-O files, from their bytes to their names, are here too, as this is where they are found.

// memory is an address space of one range.
type memory struct {
	base uint64
	data []byte
}

func (m memory) ReadMemory(b []byte, addr uint64) (int, error) {
	return bytes.NewReader(m.data).ReadAt(b, int64(addr-m.base))
}

func write(tb testing.TB, path string, data []byte) string {
	tb.Helper()
	if err := os.WriteFile(path, data, 0o600); err != nil {
		tb.Fatal(err)
	}
	return path
}

func imageOf(path string, im *machotest.Image) Image {
	for _, load := range im.Loads {
		if raw := load.Raw(); raw[0] == 0x1b {
			return Image{Path: path, ID: [16]byte(raw[8:])}
		}
	}
	return Image{}
}

func find(t *testing.T, f *Finder, image Image, process machofile.Memory, wantLasting bool) *elffile.File {
	t.Helper()
	found, lasting, err := f.Find(image, process)
	if err != nil || lasting != wantLasting {
		t.Fatalf("lasting: %v, error: %v", lasting, err)
	}
	return elffile.FromMachO(found)
}

func symbolizer(f *elffile.File, path string) recorder.Symbolizer {
	return symbols.New(f, symbols.Options{Path: path, Open: os.Open, FuncStart: unwind.NewTable(f).FuncStart})
}

// wantNames checks an image of frames.c against what debug/macho reads of it.
func wantNames(t *testing.T, f *elffile.File, im *machotest.Image) {
	t.Helper()
	names := symbolizer(f, "/lib/frames")
	for _, name := range []string{"leaf", "saves_all", "large_frame", "thread_start"} {
		addr := im.Symbols["_"+name]
		if got := names.Function(addr + 4).Name; got != name {
			t.Errorf("got %q, want %q", got, name)
		}
		if s, ok := f.LookupSymbol(name); !ok || s.Addr != addr || s.Size == 0 {
			t.Errorf("%s is at %x, %v; want %#x", name, s, ok, addr)
		}
		if _, exported := f.LookupDynamic(name); exported != (name != "saves_all") {
			t.Errorf("%s is exported: %v", name, exported)
		}
	}
	for _, name := range []string{"outside", "lea", "leafy", ""} {
		if s, ok := f.LookupDynamic(name); ok {
			t.Errorf("%q is exported at %#x", name, s.Addr)
		}
	}
	if got := names.Function(im.Section("__stubs").Addr + 4).Name; got != "outside@stub" {
		t.Errorf("the stub is %q", got)
	}
}

func lineOf(t *testing.T, mark string) int {
	source, _ := os.ReadFile(testenv.Path(t, "testdata/macho/frames.c"))
	return 1 + slices.IndexFunc(strings.Split(string(source), "\n"), func(line string) bool { return strings.HasSuffix(line, mark) })
}

func TestFiles(t *testing.T) {
	t.Parallel()
	paths := []string{machotest.Frames(t, "x86_64", "-O2", "-gdwarf-4"), machotest.Frames(t, "arm64", "-O2", "-gdwarf-5")}
	bundle := filepath.Join(t.TempDir(), "Frames.framework")
	fat, stripped := filepath.Join(t.TempDir(), "fat"), filepath.Join(bundle, "Frames")
	if err := os.Mkdir(bundle, 0o700); err != nil {
		t.Fatal(err)
	}
	machotest.Run(t, "llvm-lipo-19", "-create", paths[0], paths[1], "-output", fat)
	machotest.Run(t, "llvm-strip-19", "-x", fat, "-o", stripped)
	finder := NewFinder(os.Open, nil)

	for _, path := range paths {
		im := machotest.Open(t, path)
		wantNames(t, find(t, finder, imageOf(fat, im), nil, true), im)

		f, hidden := find(t, finder, imageOf(stripped, im), nil, true), im.Symbols["_saves_all"]
		uuid := strings.ToLower(strings.ReplaceAll(machotest.Run(t, "llvm-dwarfdump-19", "--uuid", path), "-", ""))
		if !strings.HasPrefix(uuid, "uuid: "+f.BuildID()+" ") {
			t.Errorf("the build id is %q; LLVM says %q", f.BuildID(), uuid)
		}
		var pointers []uint64
		for r := range f.Relocations() {
			pointers = append(pointers, r.Addr, r.Addend)
		}
		if at := im.Symbols["_table"]; !slices.Equal(pointers, []uint64{at, im.Symbols["_leaf"], at + 8, im.Symbols["_cases"]}) {
			t.Errorf("the relocations are %x", pointers)
		}
		// The second time round, the dSYM of the other processor is there.
		if got, want := symbolizer(f, stripped).Function(hidden+4).Name, "Frames+0x"+strconv.FormatUint(hidden, 16); got != want {
			t.Errorf("without its dSYM a static function is %q, want %q", got, want)
		}
		machotest.Run(t, "dsymutil-19", path, "-o", bundle+".dSYM")
		wantInlinedCall(t, symbolizer(f, stripped), hidden)
	}
}

func wantInlinedCall(t *testing.T, names recorder.Symbolizer, function uint64) {
	t.Helper()
	source := testenv.Path(t, "testdata/macho/frames.c")
	want := []recorder.Symbol{{Name: "inlined", File: source, Line: lineOf(t, "INLINED")}, {Name: "saves_all", File: source, Line: lineOf(t, "CALLER")}}
	for addr := function; names.Function(addr).Name == "saves_all"; addr++ {
		if slices.Equal(names.Source(addr), want) {
			return
		}
	}
	t.Errorf("no address has %v; the first has %v", want, names.Source(function))
}

// cacheFile returns a file of a shared cache, with the offsets of dyld_cache_format.h. tables follow the mapping.
func cacheFile(headerSize uint32, uuid byte, addr uint64, contents, tables []byte) []byte {
	const contentsAt = 0x4000
	file := make([]byte, contentsAt)
	copy(file, machotest.Encode([]byte("dyld_v1  arm64e\x00"), headerSize, uint32(1)))
	file[88] = uuid
	copy(file[headerSize:], machotest.Encode([]uint64{addr, uint64(len(contents)), contentsAt, 0}, tables))
	return append(file, contents...)
}

// No shared cache may be copied from a Mac, so this one is made of a real image, whose __LINKEDIT is moved far away.
func TestSharedCache(t *testing.T) {
	t.Parallel()
	const base, far = 0x180000000, 0x1f0000000
	object := machotest.Compile(t, "arm64", testenv.Path(t, "testdata/macho/frames.c"), "-O2")
	im := machotest.Open(t, machotest.Link(t, "arm64", object, "-e", "_thread_start", "-pagezero_size", "0x180000000"))
	image, split := imageOf("/usr/lib/nowhere", im), im.Segment("__LINKEDIT").Offset
	le.PutUint64(im.Bytes[bytes.Index(im.Bytes, []byte("__LINKEDIT"))+16:], far)

	for _, c := range []struct {
		release, suffix string
		headerSize      uint32
	}{{"macOS 11", "", 320}, {"macOS 12", ".1", 456}, {"macOS 13", ".02.dyldlinkedit", 512}} {
		t.Run(c.release, func(t *testing.T) {
			path, subcache := filepath.Join(t.TempDir(), "cache"), machotest.Encode([16]byte{2}, uint64(far-base))
			if c.headerSize > 456 {
				subcache = append(subcache, c.suffix...)
			}
			second := machotest.Encode([]uint64{far, uint64(len(im.Bytes)) - split, 0x4000 + split, 0})
			main := cacheFile(c.headerSize, 1, base, im.Bytes[:split], machotest.Encode(second, image.ID, [2]uint64{base}, subcache))
			copy(main[136:], machotest.Encode(uint64(c.headerSize+64), uint64(1)))
			if c.suffix == "" {
				main = append(main, im.Bytes[split:]...)
				main[20] = 2 // mappings
			} else {
				copy(main[392:], machotest.Encode(c.headerSize+96, uint32(1)))
				write(t, path+c.suffix, cacheFile(c.headerSize, 2, far, im.Bytes[split:], nil))
			}
			wantNames(t, find(t, NewFinder(os.Open, []string{path + ".missing", write(t, path, main)}), image, nil, true), im)

			write(t, path+c.suffix, cacheFile(c.headerSize, 3, far, im.Bytes[split:], nil))
			if _, _, err := NewFinder(os.Open, []string{path}).Find(image, nil); !errors.Is(err, fs.ErrNotExist) {
				t.Errorf("with a file of another cache: %v", err)
			}
		})
	}
}

// changing is a process whose loader changes its list once it has been read.
type changing struct{ memory }

func (c changing) ReadMemory(b []byte, addr uint64) (int, error) {
	defer func() { c.data[len(c.data)-listRoom+184]++ }()
	return c.memory.ReadMemory(b, addr)
}

const listRoom = 1024

func TestProcess(t *testing.T) {
	t.Parallel()
	const base = 0x104000000
	im := machotest.Open(t, machotest.Frames(t, "arm64", "-O2"))
	process := memory{base, im.Load(base)}
	at := base + uint64(len(process.data))
	replaced := write(t, filepath.Join(t.TempDir(), "lib"), bytes.Replace(im.Bytes, new(imageOf("", im)).ID[:], make([]byte, 16), 1))
	list := make([]byte, listRoom)
	copy(list, machotest.ImageList(at, base, replaced))
	process.data = append(process.data, list...)
	list = process.data[at-base:]

	want := imageOf(replaced, im)
	want.Start, want.End = base, base+im.Segment("__TEXT").Memsz
	var l List
	if got, err := l.Read(process, at); err != nil || !slices.Equal(got, []Image{want}) {
		t.Fatalf("got %v, %v; want %v", got, err, want)
	}
	wantNames(t, find(t, NewFinder(os.Open, nil), want, process, false), im)

	// The loader is listed apart.
	le.PutUint32(list[4:], 0)
	le.PutUint64(list[32:], base)
	if want.Path = machotest.Threads; !slices.Equal(must(l.Read(process, at)), []Image{want}) {
		t.Errorf("got %v, want %v", l.images, want)
	}
	if _, err := new(List).Read(changing{process}, at); !errors.Is(err, errChanging) {
		t.Errorf("with a new time stamp: %v", err)
	}
	clear(list[8:16])
	if _, err := l.Read(process, at); !errors.Is(err, errChanging) {
		t.Errorf("without an array: %v", err)
	}
}

func must(images []Image, _ error) []Image { return images }

// tiny returns an image with each table that is read.
func tiny() []byte {
	name := func(s string) (b [16]byte) {
		copy(b[:], s)
		return b
	}
	commands := machotest.Encode(
		macho.Segment64{Cmd: macho.LoadCmdSegment64, Len: 72 + 80, Name: name("__TEXT"), Memsz: 640, Filesz: 640, Prot: 5, Nsect: 1},
		macho.Section64{Name: name("__stubs"), Addr: 512, Size: 32, Offset: 512, Flags: 0x80000008, Reserve2: 6},
		[]uint32{2, 24, 400, 1, 416, 4}, []uint32{0x26, 16, 420, 4}, []uint32{0x33, 16, 424, 12}, []uint32{0x34, 16, 436, 44},
	)
	b := make([]byte, 640)
	copy(b, machotest.Encode(macho.FileHeader{Magic: macho.Magic64, Cpu: macho.CpuAmd64, Ncmd: 5, Cmdsz: uint32(len(commands))}, uint32(0), commands))
	copy(b[400:], machotest.Encode(
		macho.Nlist64{Name: 1, Type: 0xf, Sect: 1, Value: 512}, []byte("\x00_f\x00"), []byte{0x80, 4, 8, 0}, []byte("\x00\x01_f\x00\x06\x03\x00\x80\x04\x00\x00"),
		[]uint32{0, 8, 1, 8, 24, 640 | 6<<16, 0, 0, 0, 1 | 600<<16},
	))
	return b
}

func FuzzImage(f *testing.F) {
	f.Add(tiny())
	fat, _ := binary.Append(nil, binary.BigEndian, []uint32{macho.MagicFat, 1, 7, 3, 28, 640, 0})
	f.Add(append(fat, tiny()...))
	f.Fuzz(func(t *testing.T, data []byte) {
		files := machofile.Slices(bytes.NewReader(data))
		if loaded, err := machofile.Loaded(memory{0, data}, 0); err == nil {
			files = append(files, loaded)
		}
		for _, m := range files {
			file := elffile.FromMachO(m)
			s, _ := file.LookupSymbol("f")
			if start, end, ok := m.Function(s.Addr); ok && (s.Addr < start || s.Addr-start >= end-start) {
				t.Errorf("%#x is not in %#x to %#x", s.Addr, start, end)
			}
			names := symbolizer(file, "image")
			names.Function(s.Addr)
			names.Source(s.Addr)
			for range file.Relocations() { //nolint:revive // only reading them is of interest
			}
		}
	})
}

func FuzzList(f *testing.F) {
	f.Add(append(tiny(), machotest.ImageList(640, 0, "/a")...))
	f.Fuzz(func(t *testing.T, data []byte) {
		var end uint64
		for _, image := range must(new(List).Read(memory{0, data}, 640)) {
			if image.Start < end || image.End <= image.Start {
				t.Errorf("%v overlaps what ends at %#x", image, end)
			}
			end = image.End
		}
	})
}

func FuzzCache(f *testing.F) {
	seed := cacheFile(512, 0, 0x1000, nil, machotest.Encode([16]byte{}, [2]uint64{0x1000}))[:700]
	copy(seed[136:], machotest.Encode(uint64(544), uint64(1)))
	copy(seed[392:], machotest.Encode(uint32(576), uint32(1)))
	copy(seed[520:], machotest.Encode(uint64(640), uint64(700)))
	f.Add(append(seed, tiny()...))
	path := filepath.Join(f.TempDir(), "cache")
	f.Fuzz(func(t *testing.T, data []byte) {
		file, err := os.Open(write(t, path, data))
		if err != nil {
			t.Fatal(err)
		}
		defer file.Close()
		if c, err := openCache(path, func(string) (*os.File, error) { return file, nil }); err == nil {
			for _, addr := range c.images {
				_, _ = machofile.Loaded(c, addr)
			}
		}
	})
}
