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
	s.contains(s.expect(s.start(s.command("diff", "before", "after", "--threshold", "9")), 1).stderr.String(), "parse got worse by 9%")
	s.refuses(s.command("diff", "before"), 2, "--before")

	s.write("perf", strings.Repeat("app 1 1.0: cycles:\n\t1 a (x)\n\napp 1 1.5: cycles:\n\t1 b (x)\n\napp 1 2.5: cycles:\n\t1 b (x)\n\n", 500))
	s.contains(s.ok("diff", "perf", "--before", "0-1", "--after", "1-", "--json"), `"name":"a","verdict":"gone"`)

	hidden := s.command("report", "before")
	hidden.Env = append(os.Environ(), "TMPDIR="+s.path("missing"))
	s.refuses(hidden, 1, "TMPDIR")
}
