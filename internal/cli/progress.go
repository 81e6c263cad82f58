package cli

import (
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/charmbracelet/x/ansi"
	"github.com/charmbracelet/x/term"

	"xtop/internal/format"
	"xtop/recorder"
)

// A progress is the line that record keeps up to date on a terminal.
type progress struct {
	start      time.Time
	quit, gone chan struct{}
}

// showProgress writes on a goroutine of its own, so a terminal that is stopped holds nothing else up.
// status, unless it is nil, is redrawn each second.
func showProgress(what string, status func() string) *progress {
	p := &progress{start: time.Now(), quit: make(chan struct{}), gone: make(chan struct{})}
	go func() {
		defer close(p.gone)
		if !isTerminal(os.Stderr) {
			return
		}
		say(os.Stderr, "recording %s; Ctrl-C stops", what)
		if status != nil {
			p.redraw(status)
		}
	}()
	return p
}

func (p *progress) redraw(status func() string) {
	const wipe = "\r" + ansi.EraseLineRight
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	for done := false; !done; {
		select {
		case <-p.quit:
			done = true
		case <-ticker.C:
		}
		if !inForeground() {
			continue
		}
		line := ""
		if !done {
			line = format.Clock(time.Since(p.start)) + "  " + status()
		}
		if width, _, err := term.GetSize(os.Stderr.Fd()); err == nil && width > 0 {
			line = ansi.Truncate(line, width-1, "")
		}
		fmt.Fprint(os.Stderr, wipe+line)
	}
}

// stop clears the line, and returns the time since it was first shown.
func (p *progress) stop() time.Duration {
	elapsed := time.Since(p.start)
	close(p.quit)
	select {
	case <-p.gone:
	case <-time.After(200 * time.Millisecond):
	}
	return elapsed
}

func counts(samples, launches, lost int64) string {
	parts := []string{format.Plural(samples, "sample")}
	if launches > 0 {
		parts = append(parts, format.Plural(launches, "launch"))
	}
	return strings.Join(append(parts, format.Count(lost)+" lost"), ", ")
}

// joinUnprivileged makes one status of the probes that nobody named and that all want root.
func joinUnprivileged(statuses []recorder.ProbeStatus, named []string) (joined []recorder.ProbeStatus) {
	all := recorder.ProbeStatus{State: recorder.ProbeDegraded, Cause: "they give less or nothing, as eBPF needs root, or CAP_BPF and CAP_PERFMON"}
	for _, p := range statuses {
		if len(named) > 0 || p.Name == "cpu" || !strings.Contains(p.Cause, "eBPF needs root") {
			joined = append(joined, p)
			continue
		}
		all.Name, all.Remedy = strings.TrimPrefix(all.Name+", "+p.Name, ", "), p.Remedy
	}
	if all.Name == "" {
		return joined
	}
	return append(joined, all)
}
