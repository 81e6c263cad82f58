package bpf

import (
	"bytes"
	"runtime"
	"testing"
	"time"
	"unsafe"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/btf"

	"xtop/internal/testenv"
)

func TestSharedStructuresAgree(t *testing.T) {
	spec, err := ebpf.LoadCollectionSpecFromReader(bytes.NewReader(object))
	if err != nil {
		t.Fatal(err)
	}
	for name, size := range map[string]uintptr{
		"head": unsafe.Sizeof(head{}), "sample": unsafe.Sizeof(sample{}),
		"member": unsafe.Sizeof(member{}), "interpreter": unsafe.Sizeof(interpreter{}),
	} {
		var c *btf.Struct
		if err := spec.Types.TypeByName(name, &c); err != nil || uintptr(c.Size) != size {
			t.Errorf("%s has %d bytes in Go, and in C is %v (%v)", name, size, c, err)
		}
	}
}

// The verifier's work delays the first sample, and a small change to a loop can multiply it.
func TestVerifiesWithLittleWork(t *testing.T) {
	testenv.Root(t)
	if _, err := kernelOffsets(); err != nil || runtime.GOARCH != "amd64" {
		t.Skipf("needs an x86-64 kernel with BTF: %v", err)
	}
	loaded, err := load(time.Second, nil)
	if err != nil {
		t.Fatalf("%+v", err)
	}
	defer loaded.close()
	info, err := loaded.Programs["on_timer"].Info()
	if err != nil {
		t.Fatal(err)
	}
	steps, _ := info.VerifiedInstructions()
	t.Logf("the verifier took %d steps", steps)
	if steps > 60_000 {
		t.Errorf("the verifier took %d steps", steps)
	}
}
