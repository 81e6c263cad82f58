package report

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"xtop/internal/format"
	"xtop/recorder"
	"xtop/recorder/query"
)

type processes struct {
	rows[processRow]
}

type processRow struct {
	Host    string         `json:"host"`
	PID     int            `json:"pid"`
	PPID    *int           `json:"ppid"`
	Name    *string        `json:"name"`
	Command []string       `json:"command"`
	Rank    *int           `json:"rank"`
	Samples int64          `json:"samples"`
	CPUTime *time.Duration `json:"cpu_ns"`
	Exit    *time.Duration `json:"exit_ns"`
	Status  *int           `json:"exit_status"`
	Threads []threadRow    `json:"threads"` // those with samples

	cpuTime time.Duration
}

type threadRow struct {
	TID     int     `json:"tid"`
	Name    *string `json:"name"`
	Samples int64   `json:"samples"`
}

func newProcesses(s *query.Session, f query.Filter) processes {
	type key struct {
		host     string
		pid, tid int
	}
	o, view := s.Overview(), processes{newRows[processRow]("processes")}
	rowOf, threadNames := map[key]int{}, map[key]string{}
	for _, p := range o.Processes {
		if allows(f.Hosts, p.Host) && allows(f.PIDs, p.PID) && allows(f.Ranks, p.Rank) {
			rowOf[key{host: p.Host, pid: p.PID}] = len(view.Rows)
			view.Rows = append(view.Rows, newProcessRow(p, o.Start))
		}
	}
	for _, t := range o.Threads {
		threadNames[key{t.Host, t.PID, t.TID}] = t.Name
	}
	for _, u := range s.Usage(f) {
		process := key{host: u.Host, pid: u.PID}
		if _, known := rowOf[process]; !known {
			rowOf[process] = len(view.Rows)
			view.Rows = append(view.Rows, processRow{Host: u.Host, PID: u.PID})
		}
		row := &view.Rows[rowOf[process]]
		row.Samples += u.Samples
		row.cpuTime += u.CPUTime
		row.Threads = append(row.Threads, threadRow{u.TID, nonZero(threadNames[key{u.Host, u.PID, u.TID}]), u.Samples})
	}
	for i, row := range view.Rows { // an imported file may not say what its samples stand for
		view.Rows[i].CPUTime = optional(row.cpuTime, row.cpuTime > 0 || o.Import.Format == "")
	}
	slices.SortStableFunc(view.Rows, func(a, b processRow) int { return cmp.Compare(b.Samples, a.Samples) })
	if len(view.Rows) == 0 {
		view.Note = "No process was recorded."
		if len(o.Processes) > 0 {
			view.Note = "No recorded process passes the filter."
		}
	}
	return view
}

func allows[T comparable](list []T, v T) bool { return len(list) == 0 || slices.Contains(list, v) }

func newProcessRow(p query.Process, start recorder.Time) processRow {
	row := processRow{
		Host: p.Host, PID: p.PID, PPID: nonZero(p.PPID), Name: nonZero(p.Name), Command: p.Command,
		Rank: optional(p.Rank, p.Rank != recorder.NoRank), Threads: []threadRow{},
	}
	if p.Exit != nil {
		row.Exit, row.Status = new(max(0, p.Exit.Time.Sub(start))), optional(p.Exit.Status, p.Exit.StatusKnown)
	}
	return row
}

func (p processes) writeText(w io.Writer) {
	if len(p.Rows) == 0 {
		fmt.Fprintln(w, p.Note)
		return
	}
	out := table{text: 1, header: []string{"HOST", "PID", "PARENT", "RANK", "SAMPLES", "CPU", "EXITED", "STATUS", "COMMAND"}}
	for _, r := range p.Rows {
		command := strings.Join(r.Command, " ")
		if command == "" && r.Name != nil {
			command = *r.Name
		}
		out.add(r.Host, strconv.Itoa(r.PID), show(r.PPID, strconv.Itoa), show(r.Rank, strconv.Itoa), format.Count(r.Samples),
			show(r.CPUTime, format.Duration), show(r.Exit, format.Clock), show(r.Status, strconv.Itoa), command)
	}
	out.write(w)
}
