package findings_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"xtop/recorder"
	"xtop/recorder/findings"
	"xtop/recorder/internal/rectest"
	"xtop/recorder/query"
)

// node starts the recording of one rank of three, on a host whose time of day is off by so much.
func node(t *testing.T, rank int, off time.Duration) *rectest.Recording {
	r := rectest.New(t, recorder.Options{Host: fmt.Sprint("node", rank), Wall: time.Unix(1e9, 0).Add(off)})
	r.Emit(&recorder.ProbeStatus{Name: recorder.CollectiveProbe, State: recorder.ProbeOK})
	r.Emit(&recorder.Process{PID: 7, Rank: rank})
	return r
}

func merged(t *testing.T, end time.Duration, nodes ...*rectest.Recording) *query.Session {
	var paths []string
	for _, r := range nodes {
		r.Advance(end)
		r.Finish()
		paths = append(paths, r.Path)
	}
	return rectest.Open(t, paths...)
}

func allReduce(r *rectest.Recording, rank, seq int, at time.Duration) *recorder.Collective {
	return &recorder.Collective{
		PID: 7, TID: 7, Membership: recorder.Membership{Communicator: 1, Rank: rank, Ranks: 3}, Op: "AllReduce", Bytes: 4,
		Seq: uint64(seq), Entry: r.At(at), Exit: r.At(at + 10*time.Microsecond),
	}
}

func TestAStragglerIsFoundOnHostsWhoseClocksDisagree(t *testing.T) {
	// By the times of day, rank 0 would be last. Ranks 0 and 1 never time the same collective.
	nodes := []*rectest.Recording{node(t, 0, 300*milli), node(t, 1, -2*time.Second), node(t, 2, 0)}
	for step := range 50 {
		start := time.Duration(step) * 100 * milli
		for rank, r := range nodes {
			r.Emit(&recorder.Span{Kind: recorder.SpanStep, Name: "step", PID: 7, TID: 7, Start: r.At(start), End: r.At(start + 100*milli)})
			r.Emit(&recorder.ThreadTimes{Time: r.At(start + 100*milli), PID: 7, TID: 7, Running: 100 * milli})
			for bucket := range 3 {
				c := allReduce(r, rank, 3*step+bucket+1, start+time.Duration(10+10*bucket+40*(rank%2))*milli)
				if r.Emit(c); rank == 2 || rank == step%2 {
					c.Start, c.End = c.Exit, r.At(start+time.Duration(51+10*bucket)*milli)
					r.Emit(c)
				}
			}
		}
	}
	s := merged(t, 5*time.Second, nodes...)
	rows := s.Collectives(query.Filter{Ranks: []int{1}}).Rows
	for _, c := range rows {
		if !c.Last || c.Late != 40*milli || c.Seen != 3 {
			t.Fatalf("got %+v", c)
		}
	}
	found := findings.New(s).Find(query.Filter{})
	if len(rows) != 150 || s.Overview().ClocksShifted != 2300*milli || kinds(found) != "straggler" || found[0].Host != "node1" || found[0].Cost != 2*time.Second {
		t.Errorf("%d rows, clocks shifted by %v, found %+v", len(rows), s.Overview().ClocksShifted, found)
	}
}

func TestAHangNeedsARankThatIsSeenNotToCome(t *testing.T) {
	stand := func(r *rectest.Recording, communicator uint64, rank int, count uint64) {
		for at := time.Second; at <= 4*time.Second; at += time.Second {
			r.Emit(&recorder.Standstill{Time: r.At(at), PID: 7, Membership: recorder.Membership{Communicator: communicator, Rank: rank, Ranks: 3}, Op: "AllReduce", Count: count})
		}
	}
	for name, c := range map[string]struct {
		play func(b, c *rectest.Recording)
		want string
	}{
		"idle":           {func(b, _ *rectest.Recording) { stand(b, 1, 1, 9) }, ""},
		"not recorded":   {func(b, _ *rectest.Recording) { b.Emit(allReduce(b, 1, 8, milli)) }, ""},
		"comes at last":  {func(b, _ *rectest.Recording) { stand(b, 1, 1, 8); b.Emit(allReduce(b, 1, 9, 4500*milli)) }, ""},
		"stands still":   {func(b, _ *rectest.Recording) { stand(b, 1, 1, 8) }, "Rank 1 (pid 7 on node1) has not come to AllReduce number 9"},
		"awaits another": {func(b, c *rectest.Recording) { stand(b, 1, 1, 8); stand(b, 2, 1, 4); stand(c, 2, 2, 3) }, "Rank 2 (pid 7 on node2)"},
		"exits": {func(b, _ *rectest.Recording) {
			b.Emit(allReduce(b, 1, 8, milli))
			b.Emit(&recorder.Exit{Time: b.At(time.Second), PID: 7})
		}, "It exited at 00:01"},
	} {
		nodes := []*rectest.Recording{node(t, 0, 0), node(t, 1, 0), node(t, 2, 0)}
		stand(nodes[0], 1, 0, 9)
		c.play(nodes[1], nodes[2])
		found := findings.New(merged(t, 5*time.Second, nodes...)).Find(query.Filter{})
		if c.want == "" && len(found) > 0 || c.want != "" && (kinds(found) != "collective-hang" || found[0].Cost != 3*time.Second || !strings.Contains(found[0].Evidence, c.want)) {
			t.Errorf("%s: found %+v, want %q", name, found, c.want)
		}
	}
}
