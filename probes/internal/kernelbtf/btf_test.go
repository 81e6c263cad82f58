package kernelbtf

import (
	"os"
	"strings"
	"testing"

	"github.com/cilium/ebpf/btf"
)

func example(tb testing.TB) []byte {
	tb.Helper()
	long := &btf.Int{Name: "long", Size: 8}
	inner := &btf.Struct{Name: "inner", Size: 16, Members: []btf.Member{{Name: "ab", Type: long}, {Name: "a", Type: long, Offset: 64}}}
	anonymous := &btf.Union{Size: 16, Members: []btf.Member{{Name: "in", Type: &btf.Const{Type: &btf.Typedef{Name: "t", Type: inner}}}}}
	outer := &btf.Struct{Name: "outer", Size: 32, Members: []btf.Member{
		{Name: "bits", Type: long, BitfieldSize: 3}, {Name: "b", Type: long, Offset: 64}, {Type: anonymous, Offset: 128},
	}}
	builder, err := btf.NewBuilder([]btf.Type{&btf.Enum{Size: 4, Values: []btf.EnumValue{{Name: "x"}}}, outer}, nil)
	if err != nil {
		tb.Fatal(err)
	}
	data, err := builder.Marshal(nil, nil)
	if err != nil {
		tb.Fatal(err)
	}
	return data
}

func TestOffset(t *testing.T) {
	types, err := Parse(example(t))
	if err != nil {
		t.Fatal(err)
	}
	for path, want := range map[string]uint32{"outer.b": 8, "outer.in": 16, "outer.in.a": 24, "inner.ab": 0} {
		if got, err := types.Offset(path); got != want || err != nil {
			t.Errorf("%s is at %d (%v), want %d", path, got, err, want)
		}
	}
	for _, path := range []string{"outer.a", "out.b", "outer.b.c"} {
		if _, err := types.Offset(path); err == nil || !strings.Contains(err.Error(), path) {
			t.Errorf("%s gives the error %v", path, err)
		}
	}
}

func TestAgreesWithALibraryOnTheKernel(t *testing.T) {
	data, err := os.ReadFile("/sys/kernel/btf/vmlinux")
	if err != nil {
		t.Skipf("needs the kernel's BTF: %v", err)
	}
	types, err := Parse(data)
	if err != nil {
		t.Fatal(err)
	}
	spec, err := btf.LoadKernelSpec()
	if err != nil {
		t.Fatal(err)
	}
	var task *btf.Struct
	if err := spec.TypeByName("task_struct", &task); err != nil {
		t.Fatal(err)
	}
	for _, field := range task.Members {
		if got, err := types.Offset("task_struct." + field.Name); field.Name != "" && (err != nil || got != field.Offset.Bytes()) {
			t.Errorf("%s is at %d (%v), want %d", field.Name, got, err, field.Offset.Bytes())
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add(example(f))
	f.Fuzz(func(t *testing.T, data []byte) {
		if types, err := Parse(data); err == nil {
			if _, err := types.Offset("outer.in.a"); err == nil && !strings.Contains(string(data), "outer\x00") {
				t.Error("found a structure whose name is not in the data")
			}
		}
	})
}
