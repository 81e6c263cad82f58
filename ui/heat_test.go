package ui

import (
	"testing"
	"time"

	"xtop/recorder"
)

func TestHeat(t *testing.T) {
	const cell = 64 << 20
	job := newScript(t, "toy")
	job.Emit(&recorder.ProbeStatus{Time: job.now(), Name: recorder.HeatProbe, State: recorder.ProbeOK})
	for second := range uint64(12) {
		job.sample(rootPID, rootPID, 20, "main;compute")
		job.pass(time.Second)
		table := recorder.HeatMapping{HeatRange: recorder.HeatRange{Start: 1 << 40, End: 1<<40 + 16*cell, Resident: 14 * cell}, Nodes: []int64{7 * cell, 7 * cell}}
		for i := range uint64(14) {
			c := recorder.HeatRange{Start: table.Start + i*cell, End: table.Start + (i+1)*cell, Resident: cell}
			if i < 2 || i == 8+second%3 || i == 5 && second >= 6 {
				c.Hot = cell
			}
			table.Hot, table.Cells = table.Hot+c.Hot, append(table.Cells, c)
		}
		code := recorder.HeatRange{Start: 1 << 30, End: 1<<30 + 1<<20, Resident: 1 << 20}
		job.Emit(&recorder.Heat{
			Time: job.now(), Length: time.Second, PID: rootPID, Source: recorder.HeatDAMON,
			Mappings: []recorder.HeatMapping{{HeatRange: code, Name: "/lib/libc.so.6", Cells: []recorder.HeatRange{code}}, table},
			Stacks:   []recorder.HeatStack{{Hot: table.Hot, Cold: table.Resident - table.Hot, Stack: job.stack("main;load_table")}},
		})
	}
	s := show(t, 80, 24, Config{Session: job.replay(), Color: "none"})
	s.press("v").want("224 MiB of hot", "load_table")
	s.press("2").golden("heat").press("j").want("/lib/libc.so.6")
	s.press("v").want("SELF", "load_table", "not working set")
}
