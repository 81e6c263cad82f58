// Package ptxrun runs PTX for tests: on a real GPU, and on a simulator of the instructions that xtop generates.
package ptxrun

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"xtop/internal/testenv"
)

// A Device fails its test at any error.
type Device interface {
	SM() int
	// Alloc returns the address of zeros.
	Alloc(size int64) uint64
	Read(address uint64, to []byte)
	Write(address uint64, from []byte)
	Load(ptx string) (module uint64)
	// Run waits for the launches, and returns what each took on a real GPU.
	Run(Launch) time.Duration
}

// A Launch is of a kernel whose parameters all have 64 bits. A size or a count of 0 means 1.
type Launch struct {
	Module      uint64
	Kernel      string
	Grid, Block [3]int
	Args        []uint64
	Repeat      int
}

func (l Launch) filled() Launch {
	for i := range 3 {
		l.Grid[i], l.Block[i] = max(l.Grid[i], 1), max(l.Block[i], 1)
	}
	l.Repeat = max(l.Repeat, 1)
	return l
}

// OnEach runs test on the simulator, and on the GPU if there is one.
func OnEach(t *testing.T, test func(*testing.T, Device)) {
	t.Run("simulated", func(t *testing.T) { test(t, NewSimulator(t)) })
	t.Run("gpu", func(t *testing.T) { test(t, OpenGPU(t)) })
}

// Memory is a part of a device's.
type Memory struct {
	Device
	Address uint64
}

// ReadAt implements io.ReaderAt.
func (m Memory) ReadAt(p []byte, offset int64) (int, error) {
	m.Read(m.Address+uint64(offset), p)
	return len(p), nil
}

// WriteAt implements io.WriterAt.
func (m Memory) WriteAt(p []byte, offset int64) (int, error) {
	m.Write(m.Address+uint64(offset), p)
	return len(p), nil
}

// Assemble has ptxas compile a module, and returns the path of the cubin.
func Assemble(tb testing.TB, ptx, arch string, flags ...string) string {
	tb.Helper()
	source := filepath.Join(tb.TempDir(), "module.ptx")
	if err := os.WriteFile(source, []byte(ptx), 0o600); err != nil {
		tb.Fatal(err)
	}
	cubin := source + ".cubin"
	if text, err := exec.Command(testenv.Tool(tb, "ptxas"), append(flags, "-arch="+arch, source, "-o", cubin)...).CombinedOutput(); err != nil {
		tb.Fatalf("ptxas: %v\n%.2000s", err, text)
	}
	return cubin
}
