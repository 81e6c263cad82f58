package symbols

import (
	"io"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"xtop/recorder"
)

const kallsyms = `0000000000000000 A fixed_percpu_data
ffffffff81000000 T _stext
ffffffff81000000 T startup_64
ffffffff81000ff0 T __pfx_vfs_read
ffffffff81001000 T vfs_read
ffffffff81001200 t vfs_read.cold
ffffffff81002000 T __memcpy
ffffffff81002000 T memcpy
ffffffff81003000 T _etext
ffffffff82000000 D jiffies
ffffffffc0002000 t nv_last	[nvidia]
ffffffffc0001000 t nv_ioctl	[nvidia]
ffffffffc0100000 t bpf_prog_1_sample	[bpf]
`

func kernelWith(text *string) *kernel {
	return &kernel{open: func() (io.ReadCloser, error) { return io.NopCloser(strings.NewReader(*text)), nil }}
}

func TestKernelNames(t *testing.T) {
	text := kallsyms
	k := kernelWith(&text)
	for addr, want := range map[uint64]string{
		0x1000:             unknownKernel,
		0xffffffff81000010: "startup_64",
		0xffffffff810011ff: "vfs_read",
		0xffffffff81001200: "vfs_read",
		0xffffffff81002010: "memcpy",
		0xffffffff81003010: unknownKernel,
		0xffffffff82000000: unknownKernel,
		0xffffffffc0001fff: "nv_ioctl",
		0xffffffffc0002010: "nv_last",
		0xffffffffc0004000: unknownKernel,
		0xffffffffc0100010: "bpf_prog_1_sample",
	} {
		expectName(t, k, addr, want)
	}

	text += "ffffffffc0004000 t loaded_later\t[new]\n"
	expectName(t, k, 0xffffffffc0004000, unknownKernel)
	k.loaded = k.loaded.Add(-2 * reloadInterval)
	expectName(t, k, 0xffffffffc0004000, "loaded_later")
}

func TestHiddenKernelAddresses(t *testing.T) {
	text := regexp.MustCompile(`(?m)^\w{16}`).ReplaceAllString(kallsyms, "0000000000000000")
	want := recorder.Symbol{Kind: recorder.FrameKernel, Name: unknownKernel}
	if got := kernelWith(&text).Function(0xffffffff81001000); got != want {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestRunningKernel(t *testing.T) {
	text, _ := os.ReadFile("/proc/kallsyms")
	before, _, found := strings.Cut(string(text), " T vfs_read\n")
	addr, _ := strconv.ParseUint(before[strings.LastIndexByte(before, '\n')+1:], 16, 64)
	if !found || addr == 0 {
		t.Skip("needs the addresses of /proc/kallsyms, which root sees")
	}
	expectName(t, Kernel().Symbols, addr+8, "vfs_read")
}

func FuzzKallsyms(f *testing.F) {
	f.Add(kallsyms, uint64(0xffffffff81001010))
	f.Fuzz(func(t *testing.T, text string, addr uint64) {
		if name := parseKallsyms(strings.NewReader(text)).name(addr); !strings.Contains(text, name) {
			t.Errorf("the name %q is not in the file", name)
		}
	})
}

func BenchmarkKernelLoad(b *testing.B) {
	b.ReportAllocs()
	for b.Loop() {
		(&kernel{open: openKallsyms}).Function(0)
	}
}
