package query_test

import (
	"encoding/json"
	"math"
	"testing"
	"time"

	"xtop/recorder"
	"xtop/recorder/internal/rectest"
	"xtop/recorder/query"
)

func TestAVariableCountsUntilItsNextReading(t *testing.T) {
	r := rectest.New(t, recorder.Options{})
	for _, step := range [][2]int64{{0, 10}, {1500, -2}, {2000, 4}, {3000, 4}} {
		r.Emit(&recorder.Reading{Time: r.At(time.Duration(step[0]) * time.Millisecond), Metric: recorder.VariableMetric("a.b", recorder.Signed), PID: 7, Value: step[1]})
	}
	r.Advance(8 * time.Second)
	s := r.Finish()
	v := s.Variables(query.Filter{From: r.At(time.Second), To: r.At(7 * time.Second)}, 3)[0]
	if v.Name != "a.b" || v.String() != "-2 to 10" || v.Last.Bits != 4 || v.Changes != 2 || math.Abs(v.Mean-4) > 1e-6 {
		t.Errorf("got %+v", v)
	}
	if b := v.Buckets; b[0].String() != "-2 to 10" || b[1].String() != "4" || b[2].Known {
		t.Errorf("got %+v", b)
	}
	if meters, others := s.Meters(query.Filter{}), s.Variables(query.Filter{PIDs: []int{8}}, 0); len(meters)+len(others) > 0 {
		t.Errorf("got %+v and %+v", meters, others)
	}
}

func TestNumbersAreExactInJSON(t *testing.T) {
	bits := func(f float64) int64 { return int64(math.Float64bits(f)) }
	got, err := json.Marshal([]query.Number{
		{Kind: recorder.Unsigned, Bits: -1}, {Kind: recorder.Signed, Bits: math.MinInt64}, {Kind: recorder.Float, Bits: bits(0.1)}, {Kind: recorder.Float, Bits: bits(math.NaN())},
	})
	if want := "[18446744073709551615,-9223372036854775808,0.1,null]"; string(got) != want {
		t.Errorf("got %s, %v", got, err)
	}
}
