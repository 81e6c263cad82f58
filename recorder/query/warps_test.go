package query_test

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"xtop/recorder"
	"xtop/recorder/internal/rectest"
	"xtop/recorder/query"
)

const testSMs = 132

// scheduled gives each block of four warps to the first free place, of two on each SM. Times are microseconds.
func scheduled(blocks int, stay func(block, sm int) uint32) *recorder.WarpTimeline {
	t := &recorder.WarpTimeline{WarpLaunch: recorder.WarpLaunch{
		PID: 7, Kernel: "kernel", SMs: testSMs, WarpsPerSM: 64, Grid: [3]int{blocks, 1, 1}, Block: [3]int{128, 1, 1}, Tick: time.Microsecond,
	}}
	var free [2 * testSMs]uint32
	for block := range blocks {
		place := slices.Index(free[:], slices.Min(free[:]))
		warp := recorder.Warp{Start: free[place], End: free[place] + stay(block, place%testSMs), SM: uint16(place % testSMs)}
		t.Warps, free[place] = append(t.Warps, warp, warp, warp, warp), warp.End
	}
	return t
}

func readBack(t *testing.T, timeline *recorder.WarpTimeline) *query.Warps {
	t.Helper()
	r := rectest.New(t, recorder.Options{})
	r.Emit(timeline)
	s := r.Finish()
	launches := s.WarpLaunches(query.Filter{})
	if len(launches) != 1 {
		t.Fatalf("%d launches", len(launches))
	}
	return s.Warps(launches[0])
}

func TestWarpVerdicts(t *testing.T) {
	longer := func(slow func(block, sm int) bool) func(int, int) uint32 {
		return func(block, sm int) uint32 {
			if slow(block, sm) {
				return 100
			}
			return 62
		}
	}
	same := func(int, int) uint32 { return 10 }
	holed := scheduled(2*testSMs, same)
	holed.Warps[9].SM = recorder.LostSM
	for _, c := range []struct {
		timeline *recorder.WarpTimeline
		verdict  query.WarpVerdict
		waves    float64
		meaning  string
	}{
		{scheduled(6*testSMs, same), query.WarpsEven, 3, "All 132 SMs stay busy until near the end, with 8 of 64 warps"},
		{scheduled(2*testSMs, longer(func(block, _ int) bool { return block == 17 })), query.WarpsSlowBlock, 1,
			"Block (17,0,0) takes 1.6x the median block, so the last 38% of this kernel runs on 1 of 132 SMs."},
		{scheduled(2*testSMs, longer(func(_, sm int) bool { return sm < 12 })), query.WarpsImbalanced, 1, "the last 38% of this kernel runs on 12 of 132 SMs"},
		{scheduled(2*testSMs+33, same), query.WarpsLastWave, 1.125, "the last 50% of this kernel runs on 33 of 132 SMs"},
		{scheduled(33, same), query.WarpsFewBlocks, 0.25, "leaves at least 99 of 132 SMs idle"},
		{holed, query.WarpsIncomplete, 1, "1 of its 1,056 warps have no record"},
	} {
		if w := readBack(t, c.timeline); w.Verdict != c.verdict || w.Waves != c.waves || !strings.Contains(w.Meaning, c.meaning) {
			t.Errorf("got %s in %v waves: %s\nwant %s in %v: %s", w.Verdict, w.Waves, w.Meaning, c.verdict, c.waves, c.meaning)
		}
	}
}

func TestEveryWarpIsReadBackIntoOneLane(t *testing.T) {
	random := rand.New(rand.NewPCG(5, 6))
	timeline := scheduled(33000, func(int, int) uint32 { return 1 + random.Uint32N(50) }) // more than a chunk
	w := readBack(t, timeline)
	if !slices.Equal(w.All, timeline.Warps) {
		t.Fatal("the warps have changed")
	}
	var dealt []int32
	for sm := range w.OnSMs {
		lanes := w.Lanes(sm)
		for _, lane := range lanes {
			for i, index := range lane {
				if int(w.All[index].SM) != sm || i > 0 && w.All[index].Start < w.All[lane[i-1]].End {
					t.Fatalf("warp %d is not of SM %d, or overlaps the one before", index, sm)
				}
			}
			dealt = append(dealt, lane...)
		}
		if len(lanes) != 8 {
			t.Fatalf("SM %d has %d lanes", sm, len(lanes))
		}
	}
	if slices.Sort(dealt); len(dealt) != len(w.All) || len(slices.Compact(dealt)) != len(w.All) {
		t.Errorf("%d warps are in lanes, of %d", len(dealt), len(w.All))
	}
}
