package query_test

import (
	"maps"
	"math"
	"slices"
	"testing"
	"time"

	"xtop/recorder"
	"xtop/recorder/internal/rectest"
	"xtop/recorder/query"
)

const mebibyte = 1 << 20

// heated records a mapping of cells of 1 MiB for some seconds.
func heated(t *testing.T, seconds, cells int, located bool, isHot func(second, cell int) bool) (*rectest.Recording, *query.Session) {
	r := rectest.New(t, recorder.Options{})
	for second := range seconds {
		m := recorder.HeatMapping{HeatRange: recorder.HeatRange{Start: 1 << 40, End: 1<<40 + uint64(cells)*mebibyte, Resident: int64(cells) * mebibyte}}
		for cell := range cells {
			c := recorder.HeatRange{Start: m.Start + uint64(cell)*mebibyte, End: m.Start + uint64(cell+1)*mebibyte, Resident: mebibyte}
			if isHot(second, cell) {
				c.Hot = mebibyte
			}
			if m.Hot += c.Hot; located {
				m.Cells = append(m.Cells, c)
			}
		}
		m.Nodes = []int64{0, m.Resident}
		r.Emit(&recorder.Heat{
			Time: r.At(time.Duration(second+1) * time.Second), Length: time.Second, PID: 7, Source: recorder.HeatDAMON, Mappings: []recorder.HeatMapping{m},
			Stacks: []recorder.HeatStack{{Hot: m.Hot, Cold: m.Resident - m.Hot, Stack: rectest.Stack("main;load")}},
		})
	}
	r.Advance(time.Duration(seconds) * time.Second)
	return r, r.Finish()
}

func score(o query.Overlap) float64 { return float64(o.Both) / float64(o.Either) }

// Cells 0 and 1 are always hot, 4 to 7 take turns, and the other four are never touched.
func turns(second, cell int) bool { return cell < 2 || cell == 4+second%4 }

func TestHeatOfASweep(t *testing.T) {
	r, s := heated(t, 40, 10, true, turns)
	h := s.Heat(query.Filter{})
	m := h.Mappings[0]
	if h.Hot != 3*mebibyte || h.Resident != 10*mebibyte || len(h.Intervals) != 40 || m.Untouched != 4*mebibyte || !slices.Equal(h.Nodes(), []int64{0, 10 * mebibyte}) {
		t.Errorf("got %+v", h)
	}
	if len(m.Runs) != 1 || m.Runs[0].End != m.Start+2*mebibyte || len(m.NextRuns) != 2 || m.NextRuns[1].Start != m.Start+4*mebibyte {
		t.Errorf("the runs are %+v, and next %+v", m.Runs, m.NextRuns)
	}
	if predicted, last := score(h.Forecast.Predicted), score(h.Forecast.SameAsLast); predicted < 0.85 || predicted > 0.99 || last != 0.5 {
		t.Errorf("the prediction scores %.2f, and the last interval %.2f", predicted, last)
	}
	// A cell that a quarter of the seconds touch is visited ln(4/3) times a second, each for 16,384 lines of 150 ns.
	each := math.Log(4.0/3) * 16384 * 150e-9
	if e := h.Far; e[0].Least != 4*mebibyte || e[0].Most != e[0].Least || 4*each > 0.01 || e[1].Least != 8*mebibyte || e[3].Most != 8*mebibyte {
		t.Errorf("got %+v", e)
	}
	part := query.Filter{From: r.At(2500 * time.Millisecond), To: r.At(4 * time.Second)}
	if got := rectest.Paths(s.Profile(part, query.Cold).Flame(query.FlameOptions{})); !maps.Equal(got, map[string]int64{"main;load": 7 * mebibyte}) || len(s.Heat(part).Intervals) != 2 {
		t.Errorf("got %v", got)
	}
}

func TestTotalsGiveARangeForFarMemory(t *testing.T) {
	_, s := heated(t, 3, 1000, false, func(_, cell int) bool { return cell < 100 })
	e := s.Heat(query.Filter{}).Far[1]
	if even := 0.01 / (-math.Log(0.9) * 150e-9 / 64); math.Abs(float64(e.Least)-even) > 1 || e.Most != 900*mebibyte {
		t.Errorf("got %+v, want from %.0f", e, even)
	}
}

func TestAPredictionNeverSeesItsOwnInterval(t *testing.T) {
	_, s := heated(t, 12, 12, true, func(second, cell int) bool { return cell == second })
	if f := s.Heat(query.Filter{}).Forecast; f.Predicted.Both != 0 || f.Predicted.Either == 0 {
		t.Errorf("got %+v for cells that are each touched once", f)
	}
}
