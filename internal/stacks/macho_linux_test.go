package stacks

import (
	"math"
	"math/rand/v2"
	"os"
	"os/exec"
	"runtime"
	"testing"

	"xtop/internal/dyld"
	"xtop/internal/target"
	"xtop/internal/testenv"
	"xtop/internal/testenv/machotest"
)

// The code of a Mach-O library runs in a Linux process, which lists it as dyld would.
func TestMachO(t *testing.T) {
	const base = 0x104000000
	path := machotest.Frames(t, map[string]string{"amd64": "x86_64", "arm64": "arm64"}[runtime.GOARCH], "-O2", "-fomit-frame-pointer")
	im := machotest.Open(t, path)
	memory := im.Load(base)
	list := base + uint64(len(memory))
	cmd := exec.Command(im.Program(t, base, append(memory, machotest.ImageList(list, base, path)...)))
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	defer func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	}()
	for _, from := range []string{"its file", "memory"} {
		t.Run(from, func(t *testing.T) {
			s := &subject{Process: newResolver(t).Process(open(t, cmd.Process.Pid)), tb: t, random: rand.New(rand.NewPCG(1, 2))}
			var images []dyld.Image
			testenv.Eventually(t, "the program to start", func() bool {
				images, _ = new(dyld.List).Read(s.target, list)
				return len(images) == 1
			})
			s.nextRead.Store(math.MaxInt64) // Linux's mappings must not replace these
			s.spaces.Store(&[]*space{newSpace(s.Process, []target.Mapping{target.MappingOf(images[0])}, &space{})})
			s.expect(`^thread_start;work;unusual;cases;realigned;variable_frame;large_frame;keeps_values`, `;late_prologue`)
		})
		_ = os.Remove(path)
	}
}
