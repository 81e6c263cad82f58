package ui

import (
	"testing"
	"time"

	"xtop/recorder"
)

func TestHitsAndValues(t *testing.T) {
	job := newScript(t, "toy")
	job.Emit(&recorder.ProbeStatus{Time: job.now(), Name: recorder.WatchProbe, State: recorder.ProbeOK})
	for second := range int64(4) {
		job.sample(rootPID, rootPID, 20, "main;compute")
		job.read(recorder.VariableMetric("queue.length", recorder.Signed), "", rootPID, 1000+100*second)
		for writer, hits := range map[string]int64{"main;push": 3, "main;pop": 1} {
			stack := job.stack(writer)
			stack.Frames = append(stack.Frames, recorder.Frame{Symbol: recorder.WatchMarker("writes", "queue.length")})
			job.Emit(&recorder.Amount{Time: job.now(), PID: rootPID, TID: rootPID, Kind: recorder.AmountHits, Value: hits, Stack: stack})
		}
		job.pass(time.Second)
	}
	s := show(t, 120, 24, Config{Session: job.replay(), Color: "none"}).want("v hits")
	s.press("7", "k", "k").want("queue.length", "▁▁▃▃", "▅▅▇▇", "queue.length  1,100")
	s.press("enter").want("16 hits", "[writes of queue.length]", bar("|push", 90), "not compute")
}
