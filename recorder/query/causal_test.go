package query_test

import (
	"testing"
	"time"

	"xtop/recorder"
	"xtop/recorder/internal/rectest"
	"xtop/recorder/query"
)

func TestExperimentsOfAnAbandonedBackEndDoNotCount(t *testing.T) {
	r := rectest.New(t, recorder.Options{})
	at := recorder.Now()
	for i, backend := range []string{"sched-ext", "portable"} {
		r.Emit(&recorder.Study{Time: at.Add(time.Duration(i)), Progress: "done", Backend: backend, Headline: 50})
		for range 4 + i {
			r.Emit(&recorder.Experiment{
				Time: at.Add(time.Duration(i)), Progress: "done", Region: "f", Speedup: 50, Backend: backend,
				BaselineUnits: 10, BaselineTime: time.Second, Units: int64(20 - 10*i), VirtualTime: time.Second,
			})
		}
	}
	if c := r.Finish().Causal(query.Filter{}); c.Experiments != 5 || c.Regions[0].Headline.Gain != 0 {
		t.Errorf("%+v", c)
	}
}
