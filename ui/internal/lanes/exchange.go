package lanes

import (
	"fmt"
	"time"

	"xtop/internal/format"
	"xtop/recorder"
	"xtop/recorder/query"
	"xtop/themes"
	"xtop/ui/internal/canvas"
	"xtop/ui/internal/view"
)

// exchangePage sets the ranks' parts in one collective side by side.
func (v *View) exchangePage(parts []query.Collective, width int) []canvas.Line {
	const rankWidth, figureWidth = 6, 9
	c, first := parts[0], parts[0].Entry
	title, facts := canvas.Line{}.Strong(themes.Text, c.Op), "at "+v.instant(first, time.Millisecond)
	if c.Op != recorder.UncalledCollective {
		title = title.Add(themes.Text, fmt.Sprintf("  %s of %s", format.Bytes(int64(c.Bytes)), c.Type))
	}
	if c.Communicator != 0 {
		facts += fmt.Sprintf(", communicator %016x of %s", c.Communicator, format.Plural(int64(c.Ranks), "rank"))
	}
	if c.Seq != 0 {
		facts += fmt.Sprint(", number ", c.Seq)
	}
	if c.Peer != recorder.NoRank {
		facts += fmt.Sprint(", with rank ", c.Peer)
	}
	if c.Group > 1 {
		facts += fmt.Sprint(", one of a group of ", c.Group)
	}
	lines := []canvas.Line{title}
	for _, text := range canvas.Wrap(facts, width) {
		lines = append(lines, canvas.In(themes.Dim, text))
	}
	head := view.Heading("Rank").Pad(rankWidth)
	for _, title := range []string{"CALLED", "STARTED", "RAN", "OVERLAP", "WAITED"} {
		head = append(head, canvas.Line{}.Strong(themes.Dim, title).PadLeft(figureWidth)...)
	}
	lines = append(lines, nil, head)
	for _, part := range parts {
		first = min(first, part.Entry)
	}
	figure := func(sign string, d time.Duration, known bool) canvas.Line {
		if !known {
			return canvas.In(themes.Dim, format.Unknown).PadLeft(figureWidth)
		}
		return canvas.Plain(sign + format.Duration(d)).PadLeft(figureWidth)
	}
	for _, p := range parts {
		line, timed := canvas.Plain(fmt.Sprint("  ", p.Rank)).Pad(rankWidth), p.Start != 0
		if p.Ranks == 0 {
			line = canvas.Plain("  " + format.Unknown).Pad(rankWidth)
		}
		for _, cell := range []canvas.Line{
			figure("+", p.Entry.Sub(first), true), figure("+", p.Start.Sub(first), timed), figure("", p.End.Sub(p.Start), timed),
			figure("", p.Overlap, p.Overlap >= 0), figure("", p.Early, p.Seen > 1),
		} {
			line = append(line, cell...)
		}
		if p.Last {
			line = line.Add(themes.Warn, "  last")
		}
		lines = append(lines, line.Pad(rankWidth+5*figureWidth+len("  last")).Add(themes.Dim, fmt.Sprintf("  pid %d on %s", p.PID, p.Host)))
	}
	return lines
}
