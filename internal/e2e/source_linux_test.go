package e2e

import (
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"xtop/internal/testenv"
)

type sourceView struct {
	Rows []struct {
		Name, File  string
		Line        int
		Self, Total int
		Text        *string
	}
}

// busiest returns the text of a function's line with the most samples.
func (s shell) busiest(function string, args ...string) (text string) {
	s.Helper()
	var view sourceView
	s.decode(s.ok(append([]string{"report", "--view", "source", "--function", function, "--json"}, args...)...), &view)
	most := 0
	for _, row := range view.Rows {
		if row.Total > most && row.Text != nil {
			most, text = row.Total, *row.Text
		}
	}
	return text
}

func (s shell) toyFrom(source string) string {
	s.Helper()
	s.must(exec.Command(testenv.Tool(s, "gcc"), "-O2", "-g", "-static", source, "-o", s.path("toy")).Run())
	return s.path("toy")
}

func TestSourceIsKeptInTheRecording(t *testing.T) {
	s := newShell(t)
	native, script := s.share("split/split.c"), s.share("split/split.py")
	c, python := s.profile("auto", s.owned(s.toyFrom(native)), 200).files, s.profile("auto", s.owned(s.python(), script), 200).files
	s.must(os.Remove(native))
	s.must(os.Remove(script))
	s.contains(s.busiest("step", c...), "    w60();")
	s.contains(s.busiest("step", python...), "w60()")
	report := func(flags ...string) string { return s.ok(slices.Concat([]string{"report"}, c, flags)...) }
	s.contains(report("--view", "source"), "spin  "+native, "sink += i;")
	s.contains(report("--function", "_start"), "no debug information was read for toy")
	s.contains(report("--function", "nothing"), "No function with samples")
}

func TestSourceNeedsTheOwnersRights(t *testing.T) {
	testenv.Root(t)
	s := newShell(t)
	source := s.share("split/split.c")
	pid := s.owned(s.toyFrom(source))
	listing := func(file string, flags ...string) string {
		r := s.start(s.command(append([]string{"record", "-o", file, "-F", "999", "--probes", "cpu", pid}, flags...)...))
		s.awaitSamples(file, 50)
		s.must(r.Process.Signal(os.Interrupt))
		s.expect(r, 0)
		return s.ok("report", file, "--function", "spin")
	}
	s.must(os.Chmod(source, 0o600))
	secret := listing("secret.xtop")
	s.contains(secret, "owner may not read it")
	secret += s.ok("report", "secret.xtop", "--function", "spin", "--source-dir", s.dir)

	s.must(os.Chmod(source, 0o644))
	secret += listing("none.xtop", "--no-source")
	if strings.Contains(secret, "sink") {
		t.Errorf("the source is shown:\n%s", secret)
	}
	s.contains(s.busiest("step", "none.xtop", "--source-dir", s.dir), "0();")

	s.must(os.Chtimes(source, time.Time{}, time.Now().Add(time.Hour)))
	s.contains(listing("changed.xtop"), "changed after the process started", "sink += i;")
}
