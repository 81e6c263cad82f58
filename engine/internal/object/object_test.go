package object_test

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/cilium/ebpf/btf"

	"xtop/engine/internal/abi"
	"xtop/engine/internal/object"
	"xtop/engine/internal/verify"
	"xtop/internal/testenv"
)

func load(t *testing.T, data []byte, kernel object.Kernel) *object.Object {
	t.Helper()
	o, err := object.Load(data, kernel)
	if err != nil {
		t.Fatal(err)
	}
	return o
}

func TestRelocation(t *testing.T) {
	t.Parallel()
	_, data := testenv.BPFObject(t, "relocated")
	integer, long := &btf.Int{Name: "int", Size: 4, Encoding: btf.Signed}, &btf.Int{Name: "long", Size: 8, Encoding: btf.Signed}
	types, err := btf.NewBuilder([]btf.Type{
		&btf.Struct{Name: "task_struct", Size: 128, Members: []btf.Member{{Name: "pid", Type: integer, Offset: 100 * 8}}},
		&btf.Struct{Name: "pt_regs", Size: 32, Members: []btf.Member{{Name: "r14", Type: long, Offset: 24 * 8}}},
	}, nil)
	if err != nil {
		t.Fatal(err)
	}
	const unresolved = "CO-RE relocation cannot be resolved"
	for name, c := range map[string]struct {
		kernel object.Kernel
		want   map[string]string // part of each program's listing, or of its refusal
	}{
		"a kernel": {
			object.Kernel{Types: types.Spec, Config: func() map[string]string { return map[string]string{"CONFIG_HZ": "250"} }},
			map[string]string{"offset": "r0 = 100", "guarded": "exit", "unguarded": unresolved, "context": "(r1 +24)", "options": "exit"},
		},
		"another configuration": {
			object.Kernel{Config: func() map[string]string { return map[string]string{"CONFIG_HZ": "250", "CONFIG_OPTIONAL": "y"} }},
			map[string]string{"options": "gives CONFIG_REQUIRED no value"},
		},
		"no kernel": {
			object.Kernel{},
			map[string]string{"offset": unresolved, "guarded": "exit", "context": "(r1 +8)", "options": "gives CONFIG_HZ no value"},
		},
	} {
		for _, p := range load(t, data, c.kernel).Programs {
			got := p.Code.String()
			if _, err := verify.Program(p, abi.Host()); err != nil {
				got = err.Error()
			}
			if !strings.Contains(got, c.want[p.Name]) {
				t.Errorf("with %s, %s gives\n%s\nwant %q", name, p.Name, got, c.want[p.Name])
			}
		}
	}
}

func TestSet(t *testing.T) {
	t.Parallel()
	_, data := testenv.BPFObject(t, "accepted")
	for _, c := range []struct{ name, value, bytes, complaint string }{
		{name: "last_slot", value: "-2", bytes: "\xfe\xff"},
		{name: "last_slot", value: "0x1234", bytes: "\x34\x12"},
		{name: "prefix", value: "abc", bytes: "abc\x00"},
		{name: "unit", value: "MICROSECONDS", bytes: "\x01\x00\x00\x00\x1f"},
		{name: "last_slot", value: "32768", complaint: "a signed 16-bit number"},
		{name: "prefix", value: "abcd", complaint: "at most 3 bytes"},
		{name: "use_task", value: "2", complaint: "true or false"},
		{name: "histogram", value: "1", complaint: "only numbers"},
		{name: "units", value: "1", complaint: "prefix, unit, use_task"},
	} {
		o := load(t, data, object.Kernel{})
		constants := o.Maps[slices.IndexFunc(o.Maps, func(m *object.Map) bool { return m.Name == ".rodata" })].Data
		before := slices.Clone(constants)
		err := o.Set(c.name, c.value)
		if c.complaint == "" && (err != nil || !bytes.Contains(constants, []byte(c.bytes)) || bytes.Equal(constants, before)) ||
			c.complaint != "" && (err == nil || !strings.Contains(err.Error(), c.complaint) || !bytes.Equal(constants, before)) {
			t.Errorf("%+v gives %v and %q", c, err, constants)
		}
	}
}

func TestBadObjects(t *testing.T) {
	t.Parallel()
	_, data := testenv.BPFObject(t, "accepted")
	f, err := elf.NewFile(bytes.NewReader(data))
	if err != nil {
		t.Fatal(err)
	}
	const machineAt, tableAt, headerSize, sizeAt = 18, 40, 64, 32
	bssSize := int(binary.LittleEndian.Uint64(data[tableAt:])) + headerSize*slices.Index(f.Sections, f.Section(".bss")) + sizeAt
	with := func(at int, b byte) []byte { return slices.Concat(data[:at], []byte{b}, data[at+1:]) }
	for want, bad := range map[string][]byte{
		"not an ELF file":        []byte("int main() {}"),
		"cut short":              data[:len(data)-1],
		"code for EM_X86_64":     with(machineAt, byte(elf.EM_X86_64)),
		"little-endian":          with(elf.EI_DATA, byte(elf.ELFDATA2MSB)),
		"bytes of code and data": with(bssSize+3, 0xff),
	} {
		if _, err := object.Load(bad, object.Kernel{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}

	random, loaded := rand.New(rand.NewPCG(1, 2)), 0
	const tries = 1000
	for range tries {
		if _, err := object.Load(with(random.IntN(len(data)), byte(random.Uint32())), object.Kernel{}); err == nil {
			loaded++
		}
	}
	if loaded == 0 || loaded == tries {
		t.Errorf("%d of %d damaged objects load: the damage reaches too little or too much", loaded, tries)
	}
}
