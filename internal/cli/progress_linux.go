package cli

import (
	"fmt"
	"io"
	"os"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/charmbracelet/x/ansi"
	"github.com/charmbracelet/x/term"

	"xtop/internal/format"
	"xtop/internal/session"
	"xtop/recorder"
	"xtop/recorder/query"
)

// A progress is the line that record keeps up to date on a terminal.
type progress struct {
	start      time.Time
	quit, gone chan struct{}
}

// showProgress writes on a goroutine of its own, so a terminal that is stopped holds nothing else up.
func showProgress(s *session.Session, config session.Config) *progress {
	p := &progress{start: time.Now(), quit: make(chan struct{}), gone: make(chan struct{})}
	go func() {
		defer close(p.gone)
		if !isTerminal(os.Stderr) {
			return
		}
		what := "pid " + strconv.Itoa(s.PID())
		if config.Cgroup != nil {
			what = "a cgroup"
		}
		say(os.Stderr, "recording %s (%s) to %s; Ctrl-C stops", config.Name, what, config.Output.Name())
		if s.Command() == nil { // a redrawn line would wipe out a started command's own
			p.redraw(s)
		}
	}()
	return p
}

func (p *progress) redraw(s *session.Session) {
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
			line = format.Clock(time.Since(p.start)) + "  " + counts(s.Writer()) + ", " + format.Bytes(s.Writer().Size())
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

func counts(w *recorder.Writer) string {
	samples, launches, lost := w.Counts()
	parts := []string{format.Plural(samples, "sample")}
	if launches > 0 {
		parts = append(parts, format.Plural(launches, "launch"))
	}
	return strings.Join(append(parts, format.Count(lost)+" lost"), ", ")
}

// summarise says what a closed session holds, and why anything is missing, unless that has been said.
func summarise(w io.Writer, s *session.Session, config session.Config, elapsed time.Duration, said string) {
	path, explained := config.Output.Name(), false
	for _, probe := range joinUnprivileged(s.Statuses(), config.Probes) {
		explained = explained || probe.Name == session.ProbeCPU && probe.State == recorder.ProbeOff
		if said != "" && probe.Cause == said {
			continue
		}
		if probe.State == recorder.ProbeUnavailable || probe.State == recorder.ProbeDegraded {
			say(w, "%s %s: %s", probe.Name, probe.State, recordAdvice(s, strings.TrimSuffix(probe.Cause+". "+probe.Remedy, ". ")))
			explained = explained || probe.Name == session.ProbeCPU && probe.State == recorder.ProbeUnavailable
		}
	}
	if samples, launches, _ := s.Writer().Counts(); samples == 0 && launches == 0 && !explained && isRegular(path) {
		if recorded, err := query.Open(path); err == nil {
			say(w, "%s", recorded.WhyNoSamples(query.Filter{}))
			_ = recorded.Close() // only read
		}
	}
	if len(config.Funcs) > 0 && isRegular(path) {
		summariseFunctions(w, path)
	}
	next := ""
	if isRegular(path) {
		next = " See it with: xtop replay " + shellWord(path)
	}
	say(w, "recorded %s of %s: %s, %s.%s", format.Duration(elapsed), config.Name, counts(s.Writer()), format.Bytes(s.Writer().Size()), next)
}

func summariseFunctions(w io.Writer, path string) {
	recorded, err := query.Open(path)
	if err != nil {
		return
	}
	defer recorded.Close() //nolint:errcheck // only read
	for _, row := range recorded.Calls(query.Filter{}).Rows {
		if row.Kind != recorder.CallFunction {
			continue
		}
		text := format.Plural(row.Count, "call")
		if row.Estimated {
			text = "about " + text
		}
		if row.Time.Known() {
			text += ", p50 " + format.Duration(row.Time.P50) + ", p99 " + format.Duration(row.Time.P99)
		}
		if row.Unreturned > 0 {
			text += "; " + format.Count(row.Unreturned) + " more never returned"
		}
		say(w, "%s: %s", row.Name, text)
	}
}

// joinUnprivileged makes one status of the probes that nobody named and that all want root.
func joinUnprivileged(statuses []recorder.ProbeStatus, named []string) (joined []recorder.ProbeStatus) {
	all := recorder.ProbeStatus{State: recorder.ProbeDegraded, Cause: "they give less or nothing, as eBPF needs root, or CAP_BPF and CAP_PERFMON"}
	for _, p := range statuses {
		if len(named) > 0 || p.Name == session.ProbeCPU || !strings.Contains(p.Cause, "eBPF needs root") {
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

var sudoAttach = regexp.MustCompile(`sudo xtop attach \d+`)

// recordAdvice is adviceFor, but names no pid of a started command: that is gone by the time the advice is followed.
func recordAdvice(s *session.Session, text string) string {
	if s.Command() != nil {
		return sudoAttach.ReplaceAllLiteralString(text, "the same command with sudo")
	}
	return adviceFor("record", text)
}

var plainWord = regexp.MustCompile(`^[\pL\pN_./:@%+=,-]+$`)

// shellWord spells a path so that it can be pasted into a command.
func shellWord(path string) string {
	if strings.HasPrefix(path, "-") {
		path = "./" + path
	}
	if plainWord.MatchString(path) {
		return path
	}
	return "'" + strings.ReplaceAll(path, "'", `'\''`) + "'"
}

func isRegular(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular()
}
