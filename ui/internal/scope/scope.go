// Package scope is the list from which the user narrows every tab to a rank, a process, a thread or a GPU.
package scope

import (
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"xtop/internal/format"
	"xtop/recorder"
	"xtop/recorder/query"
	"xtop/themes"
	"xtop/ui/internal/canvas"
	"xtop/ui/internal/data"
	"xtop/ui/internal/table"
	"xtop/ui/internal/view"
)

// An Entry is one choice.
type Entry struct {
	Filter  query.Filter
	Another bool // leave this target and pick another

	what, name string
	samples    int64 // negative where samples do not apply
}

// A List holds the choices as they were when it opened, so that none moves from under the cursor.
type List struct {
	Table   table.Table
	entries []Entry
	total   int64
}

type id struct {
	host   string
	number int
}

// New lists the choices of a snapshot that has the threads' usage, with the cursor on its filter.
func New(s *data.Snapshot, offerAnother bool) *List {
	l, o := &List{}, s.Overview
	byProcess, threads, names := map[id]int64{}, map[id][]query.Usage{}, map[id]string{}
	for _, u := range s.Threads {
		process := id{u.Host, u.PID}
		l.total += u.Samples
		byProcess[process] += u.Samples
		threads[process] = append(threads[process], u)
	}
	for _, t := range o.Threads {
		names[id{t.Host, t.TID}] = t.Name
	}
	on := func(host string, f query.Filter) query.Filter {
		if len(o.Hosts) > 1 {
			f.Hosts = []string{host}
		}
		return f
	}

	l.entries = []Entry{{what: "everything", samples: l.total}}
	if offerAnother {
		l.entries = append(l.entries, Entry{Another: true, what: "detach", name: "and pick another process", samples: -1})
	}
	byRank := map[int]int64{}
	for _, p := range o.Processes {
		if p.Rank != recorder.NoRank {
			byRank[p.Rank] += byProcess[id{p.Host, p.PID}]
		}
	}
	for _, rank := range slices.Sorted(maps.Keys(byRank)) {
		l.entries = append(l.entries, Entry{Filter: query.Filter{Ranks: []int{rank}}, what: "rank " + strconv.Itoa(rank), samples: byRank[rank]})
	}
	for _, gpu := range o.GPUs {
		l.entries = append(l.entries, Entry{Filter: on(gpu.Host, query.Filter{GPUs: []int{gpu.Index}}), what: "GPU" + strconv.Itoa(gpu.Index), name: gpu.Name, samples: -1})
	}
	for _, p := range o.Processes {
		key, name := id{p.Host, p.PID}, view.ProcessName(p)
		if p.Exit != nil {
			if byProcess[key] == 0 && p.PID != o.PID {
				continue
			}
			name += ", exited"
		}
		l.entries = append(l.entries, Entry{Filter: on(p.Host, query.Filter{PIDs: []int{p.PID}}), what: "pid " + strconv.Itoa(p.PID), name: name, samples: byProcess[key]})
		for _, u := range threads[key] {
			l.entries = append(l.entries, Entry{
				Filter: on(p.Host, query.Filter{TIDs: []int{u.TID}}), what: "  thread " + strconv.Itoa(u.TID), name: names[id{u.Host, u.TID}], samples: u.Samples,
			})
		}
	}
	l.Table.Cursor = max(slices.IndexFunc(l.entries, func(e Entry) bool { return reflect.DeepEqual(e.Filter, s.Filter) }), 0)
	return l
}

// Chosen returns the entry under the cursor.
func (l *List) Chosen() Entry { return l.entries[l.Table.Cursor] }

// Draw draws the list in a dialog.
func (l *List) Draw(c canvas.Canvas) {
	table.Draw(&l.Table, c.Dialog("Show only", 72, len(l.entries)+1), []table.Column[Entry]{
		{Width: 16, Left: true, Cell: func(e Entry, _ int) canvas.Line { return canvas.Plain(e.what) }},
		{Title: "NAME", Width: 20, Grow: true, Left: true, Cell: func(e Entry, _ int) canvas.Line {
			return canvas.Plain(strings.Join(append([]string{e.name}, e.Filter.Hosts...), " on "))
		}},
		{Title: "CPU", Width: 6, Drop: 1, Cell: func(e Entry, _ int) canvas.Line {
			if e.samples < 0 {
				return nil
			}
			return canvas.Plain(format.Percent(e.samples, l.total))
		}},
		{Width: 10, Left: true, Drop: 2, Cell: func(e Entry, width int) canvas.Line {
			return canvas.Bar(themes.CPU, data.Share(e.samples, l.total), width)
		}},
	}, l.entries)
}
