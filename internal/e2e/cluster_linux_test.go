package e2e

import (
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"xtop/internal/testenv"
)

func TestRanksGetFilesOfTheirOwnWhichMerge(t *testing.T) {
	s := newShell(t)
	for rank, output := range []string{"runs/", "runs/run.xtop"} {
		cmd := s.command("record", "--probes", "cpu", "-o", output, "--label", "team=vision", "--", "true")
		cmd.Env = append(cmd.Env, "RANK="+strconv.Itoa(rank), "WORLD_SIZE=2", "TORCHELASTIC_RUN_ID=r\x1b1")
		s.expect(s.start(cmd), 0)
	}
	if len(s.files("runs/xtop-true-*-rank0.xtop")) != 1 || len(s.files("runs/run-rank1.xtop")) != 1 {
		t.Errorf("wrote %v", s.files("runs/*"))
	}
	s.must(os.Mkdir(s.path("alone"), 0o700))
	if s.ok("record", "--probes", "cpu", "-o", "alone", "--", "true"); len(s.files("alone/xtop-true-*.xtop")) != 1 {
		t.Errorf("without a launcher, wrote %v", s.files("alone/*"))
	}
	s.write("runs/died.xtop", "")
	s.write("runs/job.log", "epoch 1")
	r := s.expect(s.start(s.command("report", "runs", "--rank", "0,1")), 0)
	s.contains(r.stdout.String(), `rank=0,1 team=vision torchrun.run.id=r\x1b1`)
	s.contains(r.stderr.String(), "died.xtop is empty")
	s.refuses(s.command("report", "."), 1, "no recordings")
	s.refuses(s.command("export", "runs", "--format", "folded", "-f", "-o", "runs/run-rank1.xtop"), 1, "being read")
}

func (s shell) withSettings(text string, args ...string) *run {
	s.Helper()
	if err := os.MkdirAll(s.path("xtop/themes"), 0o700); err != nil {
		s.Fatal(err)
	}
	s.write("xtop/settings.toml", text)
	cmd := s.command(args...)
	cmd.Env = append(cmd.Env, "XDG_CONFIG_HOME="+s.dir)
	return s.start(cmd)
}

func TestDefaultsOfFlags(t *testing.T) {
	s := newShell(t)
	const settings = `theme = "light"
[defaults]
probes = ["cpu"]
label = ["a=1", "b=2"]
view = "top"
[defaults.report]
view = "summary"
json = true
`
	s.expect(s.withSettings(settings, "record", "-o", "a.xtop", "--", "true"), 0)
	s.expect(s.withSettings(settings, "record", "-o", "b.xtop", "--label", "c=3", "--", "true"), 0)
	s.contains(s.expect(s.withSettings(settings, "report", "a.xtop"), 0).stdout.String(), `"labels":{"a":["1"],"b":["2"]}`, `"launch_count":null`)
	s.contains(s.expect(s.withSettings(settings, "report", "b.xtop", "--json=false"), 0).stdout.String(), "labels    c=3\n")

	s.write("folded", "a;b 1\n")
	const general = "[defaults]\njson = true\nthreshold = 5\noutput = \"profiles/\""
	s.contains(s.expect(s.withSettings(general, "export", "folded", "--format", "folded"), 0).stdout.String(), "a;b 1")
	screen := s.withSettings(general, "diff", "folded", "folded", "--screen")
	screen.wait()
	s.contains(screen.stderr.String(), "needs a terminal")

	for text, want := range map[string]string{
		"[defaults]\n\nview = \"sideways\"":    `settings.toml:3: invalid argument "sideways"`,
		"[defaults]\nfrequenzy = 5":            "settings.toml:2: xtop has no flag --frequenzy",
		"[defaults.report]\nfrequency = 5":     "xtop report has no flag --frequency",
		"[defaults.rekord]\nfrequency = 5":     `no command "rekord"`,
		"[defaults.export]\nforce = true":      "cannot have a default",
		"frequency = 5":                        "under [defaults]",
		"[defaults]\nview = \"top\"\nview = 1": "settings.toml:3",
	} {
		s.contains(s.expect(s.withSettings(text, "report", "a.xtop"), 1).stderr.String(), want)
	}
	s.expect(s.withSettings("[", "version"), 0)
}

func TestCompletionsOfValues(t *testing.T) {
	s := newShell(t)
	s.withSettings("", "version").wait()
	s.write("xtop/themes/nord.toml", "")
	for line, want := range map[string]string{
		"replay --theme ": "colorblind\n", "attach --theme n": "nord\n", "report a --view ": "launches\n", "export a --format ": "pprof\n",
		"record --probes cpu,": "\ncpu,offcpu\n", "record --ro": "--rotate",
	} {
		s.contains(s.expect(s.withSettings("", append([]string{"__complete"}, strings.Split(line, " ")...)...), 0).stdout.String(), want)
	}
}

func TestTheManualPageHasEveryCommandAndFlag(t *testing.T) {
	s := newShell(t)
	s.write("xtop.1", s.ok("man"))
	mandoc := testenv.Tool(t, "mandoc")
	s.output(mandoc, "-T", "lint", "-W", "error", "xtop.1")
	page := regexp.MustCompile(".\b").ReplaceAllString(s.output(mandoc, "-T", "ascii", "xtop.1"), "")
	commands := regexp.MustCompile(`(?m)^  ([a-z]+)   `).FindAllStringSubmatch(s.ok("--help"), -1)
	if len(commands) < 10 {
		t.Fatalf("the help lists %q", commands)
	}
	for _, command := range commands {
		if command[1] != "help" {
			s.contains(page, "xtop "+command[1])
			s.contains(page+"--help", regexp.MustCompile(`--[a-z-]+`).FindAllString(s.ok(command[1], "--help"), -1)...)
		}
	}
}
