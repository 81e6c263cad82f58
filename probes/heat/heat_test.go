package heat

import (
	"reflect"
	"strings"
	"testing"

	"xtop/recorder"
)

const smaps = `00400000-00402000 r-xp 00000000 fd:00 12                         /opt/my app/a-b (deleted)
Size:                  8 kB
Rss:                   8 kB
Referenced:            4 kB
VmFlags: rd ex mr
7f0000000000-7f0040000000 ---p 00000000 00:00 0 
Rss:                   0 kB
7f0040000000-7f0040400000 rw-p 00000000 00:00 0 
Rss:                4096 kB
Referenced:         2048 kB
AnonHugePages:      2048 kB
`

const numaMaps = `00400000 default file=/opt/my\040N1\0753 mapped=2 N0=2 kernelpagesize_kB=4
7f0040000000 interleave:0-2 anon=1024 dirty=1024 N0=256 N2=768 kernelpagesize_kB=4
`

func span(start, end uint64, resident, hot int64) recorder.HeatRange {
	return recorder.HeatRange{Start: start, End: end, Resident: resident, Hot: hot}
}

func TestParse(t *testing.T) {
	want := []recorder.HeatMapping{
		{HeatRange: span(0x400000, 0x402000, 8<<10, 4<<10), Name: "/opt/my app/a-b (deleted)"},
		{HeatRange: span(0x7f0040000000, 0x7f0040400000, 4<<20, 2<<20), Huge: 2 << 20},
	}
	if got, err := parseSmaps(strings.NewReader(smaps)); !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v", got, err)
	}
	nodes := parseNodes(strings.NewReader(numaMaps))
	if got := [][]int64{nodes[0x400000], share(4<<20, nodes[0x7f0040000000]), share(1, nil)}; !reflect.DeepEqual(got, [][]int64{{2}, {1 << 20, 0, 3 << 20}, nil}) {
		t.Errorf("got %v", got)
	}
	if underPressure("some avg10=0.31 avg60=9.00") || !underPressure("some avg10=12.50 avg60=0.00") || underPressure("") {
		t.Error("the pressure is misread")
	}
}

func FuzzParse(f *testing.F) {
	f.Add(smaps)
	f.Add(numaMaps)
	f.Fuzz(func(t *testing.T, text string) {
		mappings, _ := parseSmaps(strings.NewReader(text))
		for _, m := range mappings {
			if m.Start >= m.End || m.Hot < 0 || m.Hot > m.Resident {
				t.Errorf("got %+v", m)
			}
		}
		for _, nodes := range parseNodes(strings.NewReader(text)) {
			if len(nodes) > maxNodes {
				t.Errorf("got %d nodes", len(nodes))
			}
		}
		underPressure(text)
	})
}

func TestManyMappingsKeepTheirSum(t *testing.T) {
	var all []recorder.HeatMapping
	for i := range uint64(maxMappings + 9) {
		all = append(all, recorder.HeatMapping{HeatRange: span(i+1, i+2, 2+int64(i/10), 1), Nodes: []int64{0, 2}})
	}
	want := recorder.HeatMapping{HeatRange: span(0, 0, 20, 10), Name: restName, Nodes: []int64{0, 20}}
	if all = shorten(all); len(all) != maxMappings || !reflect.DeepEqual(all[0], want) || all[1].Start != 11 {
		t.Errorf("got %d mappings, from %+v", len(all), all[:2])
	}
}

func TestBlocksTakeTheHeatOfTheirCells(t *testing.T) {
	h := recorder.Heat{Mappings: []recorder.HeatMapping{
		{HeatRange: span(1000, 2000, 1000, 250), Name: "[heap]"},
		{HeatRange: span(4000, 8000, 2500, 1000), Cells: []recorder.HeatRange{span(4000, 5000, 1000, 1000), span(5000, 6000, 500, 0), span(7000, 8000, 1000, 0)}},
	}}
	stack := func(name string) *recorder.Stack {
		return &recorder.Stack{Frames: []recorder.Frame{{Symbol: &recorder.Symbol{Name: name}}}}
	}
	small, large := stack("small"), stack("large")
	markers{}.divide(&h, func(_ int, yield func(uint64, int64, bool, *recorder.Stack)) {
		yield(1990, 200, true, small)
		yield(1100, 200, true, small)
		yield(1500, 200, false, large) // it may be all hot, or all cold
		yield(4500, 2500, false, large)
		yield(9000, 100, false, large)
	})
	got := map[string][2]int64{}
	for _, s := range h.Stacks {
		got[s.Stack.Frames[len(s.Stack.Frames)-1].Symbol.Name+s.Stack.Frames[0].Symbol.Name] = [2]int64{s.Hot, s.Cold}
	}
	want := map[string][2]int64{"[heap]small": {0, 150}, "[heap][heap]": {250, 600}, "[anonymous]large": {500, 500}, "[anonymous][anonymous]": {500, 1000}}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %v", got)
	}
}
