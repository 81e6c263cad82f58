// Package machotest builds Mach-O files on Linux, and programs in which their code runs there.
package machotest

import (
	"bytes"
	"debug/elf"
	"debug/macho"
	"encoding/binary"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"xtop/internal/testenv"
)

// Threads is the library in which macOS starts a thread.
const Threads = "/usr/lib/system/libsystem_pthread.dylib"

// Run runs a tool, and returns what it prints.
func Run(tb testing.TB, tool string, args ...string) string {
	tb.Helper()
	out, err := exec.Command(testenv.Tool(tb, tool), args...).CombinedOutput()
	if err != nil {
		tb.Fatalf("%s %v: %v\n%s", tool, args, err, out)
	}
	return string(out)
}

// Compile returns the object file of a source. processor is "x86_64" or "arm64".
func Compile(tb testing.TB, processor, source string, flags ...string) string {
	tb.Helper()
	object := filepath.Join(tb.TempDir(), "code.o")
	Run(tb, "clang-19", append([]string{"-target", processor + "-apple-macos13", "-fno-stack-protector", "-c", source, "-o", object}, flags...)...)
	return object
}

// Link returns a program or, with -dylib, a library.
func Link(tb testing.TB, processor, object string, flags ...string) string {
	tb.Helper()
	out := filepath.Join(tb.TempDir(), "image")
	Run(tb, "ld64.lld-19", append([]string{
		"-arch", processor, "-platform_version", "macos", "13.0", "13.0", "-undefined", "dynamic_lookup", "-fixup_chains", object, "-o", out,
	}, flags...)...)
	return out
}

// Frames builds testdata/macho/frames.c as the library Threads.
func Frames(tb testing.TB, processor string, flags ...string) string {
	tb.Helper()
	object := Compile(tb, processor, testenv.Path(tb, "testdata/macho/frames.c"), flags...)
	return Link(tb, processor, object, "-dylib", "-install_name", Threads)
}

// An Image is a thin file as package debug/macho reads it.
type Image struct {
	*macho.File
	Bytes   []byte
	Symbols map[string]uint64
}

// Open reads a thin file.
func Open(tb testing.TB, path string) *Image {
	tb.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		tb.Fatal(err)
	}
	f, err := macho.NewFile(bytes.NewReader(data))
	if err != nil {
		tb.Fatal(err)
	}
	im := &Image{f, data, map[string]uint64{}}
	for _, s := range f.Symtab.Syms {
		if s.Type&^1 == 0xe {
			im.Symbols[s.Name] = s.Value
		}
	}
	return im
}

// Load returns the memory of a library of Frames that is loaded at base, with its stub bound.
func (im *Image) Load(base uint64) []byte {
	last := im.Segment("__LINKEDIT")
	memory := make([]byte, last.Addr+last.Memsz)
	for _, load := range im.Loads {
		if s, ok := load.(*macho.Segment); ok {
			copy(memory[s.Addr:], im.Bytes[s.Offset:][:s.Filesz])
		}
	}
	binary.LittleEndian.PutUint64(memory[im.Section("__got").Addr:], base+im.Symbols["_leaf"])
	return memory
}

// Program writes a Linux program for the image's processor that has memory at base, and starts in its thread_start.
func (im *Image) Program(tb testing.TB, base uint64, memory []byte) string {
	tb.Helper()
	const page = 64 << 10
	header := elf.Header64{
		Ident: [16]byte{0x7f, 'E', 'L', 'F', 2, 1, 1}, Type: uint16(elf.ET_EXEC), Machine: uint16(elf.EM_X86_64), Version: 1,
		Entry: base + im.Symbols["_thread_start"], Phoff: 64, Ehsize: 64, Phentsize: 56, Phnum: 1,
	}
	if im.Cpu == macho.CpuArm64 {
		header.Machine = uint16(elf.EM_AARCH64)
	}
	size := uint64(len(memory))
	segment := elf.Prog64{Type: uint32(elf.PT_LOAD), Flags: 7, Off: page, Vaddr: base, Filesz: size, Memsz: size, Align: page}
	file := make([]byte, page)
	copy(file, Encode(header, segment))
	path := filepath.Join(tb.TempDir(), "program")
	if err := os.WriteFile(path, append(file, memory...), 0o700); err != nil {
		tb.Fatal(err)
	}
	return path
}

// Encode joins the little-endian bytes of values of fixed size.
func Encode(values ...any) (b []byte) {
	for _, value := range values {
		var err error
		if b, err = binary.Append(b, binary.LittleEndian, value); err != nil {
			panic(err)
		}
	}
	return b
}

// ImageList returns a dyld_all_image_infos to be put at addr, and after it the entry and path of one image.
func ImageList(addr, header uint64, path string) []byte {
	const size, version, entrySize = 368, 17, 24
	list := make([]byte, size)
	copy(list, Encode(uint32(version), uint32(1), addr+size))
	return Encode(list, [3]uint64{header, addr + size + entrySize}, []byte(path+"\x00"))
}

// Pythons returns real interpreters for macOS, or skips the test.
func Pythons(tb testing.TB) []string {
	tb.Helper()
	paths := filepath.SplitList(os.Getenv("XTOP_TEST_MACOS_PYTHONS"))
	if len(paths) == 0 {
		tb.Skip("needs XTOP_TEST_MACOS_PYTHONS")
	}
	return paths
}
