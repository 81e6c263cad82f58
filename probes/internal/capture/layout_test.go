package capture

import (
	"testing"
	"unsafe"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/btf"
)

func TestSharedStructuresAgree(t *testing.T) {
	spec, err := ebpf.LoadCollectionSpec("../../cpu/internal/bpf/sampler.bpf.o")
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
