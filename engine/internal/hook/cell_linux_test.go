package hook

import (
	"encoding/binary"
	"testing"
	"unsafe"
)

func TestMirrorsHaveTheirSizes(t *testing.T) {
	got := [...]int{binary.Size(header{}), binary.Size(action{}), binary.Size(slot{}), int(unsafe.Offsetof(control{}.links))}
	if want := [...]int{currentAt, 56, 64, 128}; got != want || unsafe.Sizeof(control{}) > slotsAt-controlAt {
		t.Errorf("got %v, want %v", got, want)
	}
}

func FuzzParseRegion(f *testing.F) {
	notes := []byte(`{"Writes":[{"Addr":1,"Old":"AA==","New":"AQ=="}],"Keys":[1]}`)
	region := encode([]uint64{regionMagic, 0, 0, 0}, cellHeader{128, 4, 1, uint32(len(notes))}, uint32(0), row{}, notes, make([]byte, 64))
	if cells, used := parseRegion(region, 0); len(cells) != 1 || used != firstCellAt+128 {
		f.Fatalf("the seed has %d cells, up to %d", len(cells), used)
	}
	f.Add(region)
	f.Fuzz(func(t *testing.T, data []byte) {
		cells, used := parseRegion(data, 0)
		for _, c := range cells {
			if c.addr+uint64(len(c.text)) > min(used, uint64(len(data))) && len(data) <= regionSize {
				t.Errorf("a cell at %d is beyond what is used", c.addr)
			}
		}
	})
}
