//go:build unix

package cli

import (
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"
	"time"

	"xtop/internal/format"
	"xtop/internal/session"
	"xtop/recorder"
	"xtop/recorder/query"
)

func tally(s *session.Session, d *destination) string {
	return counts(s.Writer().Counts()) + ", " + format.Bytes(d.size(s.Writer()))
}

func showRecording(s *session.Session, config session.Config, d *destination) *progress {
	which := "pid " + strconv.Itoa(s.PID())
	if config.Cgroup != nil {
		which = "a cgroup"
	}
	what := fmt.Sprintf("%s (%s) to %s", config.Name, which, d.path)
	if s.Command() != nil { // a redrawn line would wipe out a started command's own
		return showProgress(what, nil)
	}
	return showProgress(what, func() string { return tally(s, d) })
}

// summarise says what a closed session holds, and why anything is missing, unless that has been said.
func summarise(w io.Writer, s *session.Session, config session.Config, d *destination, elapsed time.Duration, said string) {
	path, explained := d.path, false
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
	say(w, "recorded %s of %s: %s.%s", format.Duration(elapsed), config.Name, tally(s, d), d.howToSee())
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

var sudoAttach = regexp.MustCompile(`sudo xtop attach \d+`)

// recordAdvice is adviceFor, but names no pid of a started command: that is gone by the time the advice is followed.
func recordAdvice(s *session.Session, text string) string {
	if s.Command() != nil {
		return sudoAttach.ReplaceAllLiteralString(text, "the same command with sudo")
	}
	return adviceFor("record", text)
}
