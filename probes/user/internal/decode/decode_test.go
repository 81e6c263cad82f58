package decode

import (
	"bytes"
	"encoding/json"
	"strings"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/btf"

	"xtop/internal/testenv"
)

func typesObject(tb testing.TB, flags ...string) ([]byte, *ebpf.CollectionSpec) {
	_, object := testenv.BPFObject(tb, "types", flags...)
	spec, err := ebpf.LoadCollectionSpecFromReader(bytes.NewReader(object))
	if err != nil {
		tb.Fatal(err)
	}
	return object, spec
}

func TestEveryKindOfTypeByBTFAndByDWARF(t *testing.T) {
	const want = `{"small":-2,"on":true,"colour":"GREEN","low":-1,"high":300,"name":"a\u001b\"","address":[10,0,0,1],` +
		`"big":18446744073709551615,"halves":[-1,-1],"inner":{"at":16,"ratio":0.5}}`
	for _, dwarf := range []string{"-gdwarf-4", "-gdwarf-5"} {
		object, spec := typesObject(t, dwarf)
		data, _ := spec.Maps[".data"].Contents[0].Value.([]byte)
		if got := string(Value(spec.Maps[".data"].Value, data)); got != `{"everything":`+want+`}` {
			t.Errorf("the variable is %s", got)
		}
		records := NewRecords(object, spec)
		if got := string(records.Decode(spec.Maps["ring"], data, 0)); got != want {
			t.Errorf("%s: the record is %s", dwarf, got)
		}
		if got := string(records.Decode(spec.Maps["ring"], []byte("\x07\x00ls -l\x00\x00"), 0)); got != `{"size":9,"strings":["ls -l"],"hex":"07006c73202d6c"}` {
			t.Errorf("a record of no known size is %s", got)
		}
	}
}

func TestValuesOfSeveralCPUsAddUp(t *testing.T) {
	value := &btf.Struct{Size: 4, Members: []btf.Member{
		{Name: "n", Type: &btf.Int{Size: 1, Encoding: btf.Signed}}, {Name: "name", Offset: 8, Type: &btf.Array{Type: &btf.Int{Name: "char", Size: 1}, Nelems: 3}},
	}}
	if got := string(Value(value, []byte{100, 0, 0, 0}, []byte("\x64ab\x00"), []byte{0xff, 'c', 0, 0})); got != `{"n":199,"name":"ab"}` {
		t.Errorf("got %s", got)
	}
}

func TestATypeThatHoldsItselfEnds(t *testing.T) {
	knot := &btf.Union{Size: 1}
	knot.Members = []btf.Member{{Name: "a", Type: knot}, {Type: knot}, {Name: "b", Type: knot}}
	if got := Value(knot, []byte{1}); !json.Valid(got) {
		t.Errorf("got %.200s", got)
	}
}

func FuzzRecords(f *testing.F) {
	object, spec := typesObject(f)
	f.Add(object, make([]byte, 48))
	f.Fuzz(func(t *testing.T, object, record []byte) {
		if got := NewRecords(object, spec).Decode(spec.Maps["ring"], record, 7); !json.Valid(got) || strings.ContainsAny(string(got), "\x1b\x7f\u009b") {
			t.Errorf("got %q", got)
		}
	})
}
