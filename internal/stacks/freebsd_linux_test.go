package stacks

import (
	"debug/elf"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"xtop/internal/testenv"
	"xtop/recorder"
)

func TestFreeBSDProgram(t *testing.T) {
	t.Parallel()
	testenv.Tool(t, "ld.lld-19")
	cpu := map[string]string{"amd64": "x86_64", "arm64": "aarch64"}[runtime.GOARCH]
	program := testenv.Compile(t, "clang-19", "freebsd/scenes.c", "--target="+cpu+"-unknown-freebsd14", "-O2", "-g", "-fomit-frame-pointer",
		"-fasynchronous-unwind-tables", "-ffreestanding", "-nostdlib", "-static", "--ld-path=ld.lld-19", "-Wl,--build-id")
	if head, err := os.ReadFile(program); err != nil || elf.OSABI(head[elf.EI_OSABI]) != elf.ELFOSABI_FREEBSD {
		t.Fatalf("the program is not FreeBSD's: %v", err)
	}
	const calls = `thread_start;work;interrupted;\[signal\];handler;spin$`
	library := filepath.Join(filepath.Dir(program), "libthr.so.3")
	if err := os.Link(program, library); err != nil {
		t.Fatal(err)
	}
	// Only libthr's first frame is a root.
	for path, want := range map[string]string{library: `^` + calls, program: `^CUT\(.*\);` + calls} {
		s := start(t, path)
		var stack recorder.Stack
		testenv.Eventually(t, "the spin", func() bool {
			stack = s.sample()
			return strings.HasSuffix(describe(stack), "spin")
		})
		wantStack(t, stack, want)
	}
}
