package e2e

import (
	"os"
	"strings"
	"testing"
)

func TestOtherToolsFiles(t *testing.T) {
	s := newShell(t)
	s.write("before", "main;parse 40000\nmain;draw 30000\nmain;save 30000\n")
	s.write("after", "main;parse 88000\nmain;draw 60000\nmain;save 60000\n")
	s.ok("export", "before", "--format", "pprof", "-o", "before.pb.gz")
	piped := s.command("export", "-", "--format", "folded")
	piped.Stdin = strings.NewReader(s.read("before.pb.gz"))
	s.contains(s.expect(s.start(piped), 0).stdout.String(), "main;draw 30000\nmain;parse 40000\nmain;save 30000\n")
	s.contains(s.ok("report", "before", "--view", "summary", "--json"), `"duration_ns":null`, `"start":null`, `"cpu_ns":null`, `"samples":100000`)
	s.refuses(s.command("report", "before", "--to", "1"), 1, "does not say when")

	s.contains(s.ok("diff", "before", "before.pb.gz", "--threshold", "0"), "No change beyond noise")
	s.contains(s.ok("diff", "before.pb.gz", "after", "--threshold", "11"), "+10.0%", "parse", "+100.0% in all functions alike")
	s.contains(s.ok("diff", "after", "before", "--threshold", "1", "--json"), `"name":"parse","verdict":"less"`)
	s.contains(s.expect(s.start(s.command("diff", "before", "after", "--threshold", "9")), 3).stderr.String(), "parse got worse by 9%")
	s.contains(s.expect(s.start(s.command("diff", "before", "after", "--threshold", "7")), 3).stderr.String(), "by 7% ")
	s.write("few", "main;parse 40\nmain;draw 30\n")
	s.contains(s.expect(s.start(s.command("diff", "few", "few", "--threshold", "5")), 0).stderr.String(), "noise hides a change of 5%")
	if warning := s.expect(s.start(s.command("diff", "before", "before", "--threshold", "10")), 0).stderr.String(); warning != "" {
		t.Error(warning)
	}
	s.refuses(s.command("diff", "before", "missing", "--threshold", "7"), 1, "missing")
	s.refuses(s.command("diff", "before"), 2, "--before")

	s.write("perf", strings.Repeat("app 1 1.0: cycles:\n\t1 a (x)\n\napp 1 1.5: cycles:\n\t1 b (x)\n\napp 1 2.5: cycles:\n\t1 b (x)\n\n", 500))
	s.contains(s.ok("diff", "perf", "--before", "0-1", "--after", "1-", "--json"), `"name":"a","verdict":"gone"`)

	own := s.program("sh", "-c", `"$0" export - --format svg --force -o before <before`, binary)
	s.refuses(own, 1, "being read")
	s.refuses(s.command("report", "before", "./before"), 1, "count twice")
	s.refuses(s.command("report", "-", "-"), 2, "only once")

	hidden := s.command("report", "before")
	hidden.Env = append(os.Environ(), "TMPDIR="+s.path("missing"))
	s.refuses(hidden, 1, "TMPDIR")
}
