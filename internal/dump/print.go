package dump

import (
	"bufio"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"strings"

	"xtop/internal/format"
)

// listedThreads is how many threads of one process a group names in text.
const listedThreads = 6

func (r *report) write(w io.Writer, asJSON bool) error {
	if asJSON {
		encoder := json.NewEncoder(w)
		encoder.SetEscapeHTML(false)
		return encoder.Encode(r)
	}
	out := bufio.NewWriter(w)
	labels := map[int]string{}
	for _, p := range r.Processes {
		labels[p.PID] = fmt.Sprintf("pid %d", p.PID)
		if p.Rank != nil {
			labels[p.PID] += fmt.Sprintf(" (rank %d)", *p.Rank)
		}
		fmt.Fprintf(out, "%s  %s", labels[p.PID], cmp.Or(strings.Join(p.Command, " "), p.Name))
		if p.Python != "" {
			fmt.Fprintf(out, "  [Python %s]", p.Python)
		}
		fmt.Fprintln(out)
		if p.Note != "" {
			fmt.Fprintf(out, "  %s\n", p.Note)
		}
	}
	for _, g := range r.Groups {
		g.print(out, labels)
	}
	return out.Flush()
}

func (g *group) print(out io.Writer, labels map[int]string) {
	fmt.Fprintf(out, "\n%s, %s", format.Plural(int64(len(g.Threads)), "thread"), g.State)
	if g.WaitChannel != "" {
		fmt.Fprintf(out, " in %s", g.WaitChannel)
	}
	fmt.Fprintln(out)
	for rest := g.Threads; len(rest) > 0; {
		pid := rest[0].PID
		var names []string
		for ; len(rest) > 0 && rest[0].PID == pid; rest = rest[1:] {
			names = append(names, fmt.Sprintf("%d %s", rest[0].TID, rest[0].Name))
		}
		if more := len(names) - listedThreads; more > 1 {
			names = append(names[:listedThreads], fmt.Sprintf("and %d more", more))
		}
		fmt.Fprintf(out, "  %s: %s\n", labels[pid], strings.Join(names, ", "))
	}
	for _, f := range g.Frames {
		place := cmp.Or(f.Module, f.File)
		if f.Line > 0 {
			place = fmt.Sprintf("%s:%d", f.File, f.Line)
		}
		if place != "" {
			place = "  (" + place + ")"
		}
		fmt.Fprintf(out, "      %s%s\n", f.Name, place)
	}
	if g.Cut != "" {
		fmt.Fprintf(out, "      [stack cut: %s]\n", g.Cut)
	}
	if g.Note != "" {
		fmt.Fprintf(out, "  %s\n", g.Note)
	}
}
