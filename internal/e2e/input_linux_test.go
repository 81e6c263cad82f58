package e2e

import (
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"xtop/internal/testenv"
)

func TestWrongUsage(t *testing.T) {
	s := newShell(t)
	pid := s.sleeper() // so that a line which is taken after all reaches only a process of the test's
	for line, want := range map[string]string{
		"rekord PID":                           "record",
		"48213":                                "xtop attach 48213",
		"bpf":                                  "exec",
		"bpf compile a.o":                      "--target",
		"bpf exec --backend llvm":              "interp, jit",
		"bpf exec 00 01":                       "quotes",
		"bpf exec 0g":                          "the memory is not hex",
		"attach":                               "a pid or a process name",
		"attach 0":                             "not a pid",
		"attach 99999999999":                   "not a pid",
		"dump node7:48213":                     "only attach and record",
		"record --rotate 1ms PID":              "a second or more",
		"record --rotate 1m -o /dev/null PID":  "directory",
		"record --label team PID":              "KEY=VALUE",
		"record --metrics http PID":            "HOST:PORT",
		"record --otlp 127.0.0.1 PID":          "http or https",
		"run":                                  "a command",
		"record":                               "a pid or a process name",
		"record python train.py":               "-- and a command",
		"record PID -- true":                   "-- and a command",
		"record --nonsense PID":                "--nonsense",
		"record --func libc: PID":              "[LIBRARY:]SYMBOL",
		"record -F 0 PID":                      "from 1 to",
		"record -F 1000000 PID":                "from 1 to",
		"record -d -5s PID":                    "above zero",
		"record -d soon PID":                   "above zero",
		"record --budget NaN PID":              "percentage",
		"record --max-size 1 PID":              "at least 1M",
		"record --probes cuda --no-inject PID": "--no-inject",
		"record --cpu-source magic PID":        "ebpf, perf, stop",
		"record -o - PID":                      "standard output",
		"report":                               "recordings",
		"report a --from 5 --to 2":             "after --from",
		"report a --rank one":                  "whole number",
		"export a":                             "--format",
		"export a --format folded --weight kg": "live, offcpu, wall",
		"replay a --color mauve":               "truecolor",
		"completion tcsh":                      "bash",
		"version 2":                            "no arguments",
	} {
		s.refuses(s.command(strings.Fields(strings.Replace(line, "PID", pid, 1))...), 2, want, "--help")
	}
	if left := s.files("*"); len(left) > 0 {
		t.Errorf("left behind: %v", left)
	}
}

func TestBadTargets(t *testing.T) {
	s := newShell(t)
	ended := exec.Command("true")
	if err := ended.Run(); err != nil {
		t.Fatal(err)
	}
	gone := strconv.Itoa(ended.Process.Pid)
	for _, command := range []string{"attach", "record", "dump", "doctor"} {
		s.refuses(s.command(command, gone), 1, gone, "no such process")
	}
	s.refuses(s.command("record", "no-such-\x1b[2Jname"), 1, `no process is named no-such-\x1b[2Jname`)
	s.refuses(s.command("record", "--", "no-such-command"), 1, "command not found")
	s.refuses(s.command("record", "--", s.dir), 1, "directory")
	if left := s.files("*"); len(left) > 0 {
		t.Errorf("left behind: %v", left)
	}
}

func TestAnotherUsersProcessAndFiles(t *testing.T) {
	s := newShell(t)
	testenv.Root(t)
	pid := s.sleeper()
	for _, command := range []string{"attach", "record", "dump"} {
		s.refuses(testenv.AsNobody(s.command(command, pid)), 1, "sudo xtop "+command+" "+pid)
	}
	s.refuses(testenv.AsNobody(s.command("record", "-o", "/run.xtop", "--", "touch", "ran")), 1, "/run.xtop", "permission denied")
	s.refuses(testenv.AsNobody(s.command("demo", "--report", "--spill-dir", "/")), 1, "--spill-dir")
	if left := s.files("*"); len(left) > 0 {
		t.Errorf("left behind: %v", left)
	}
	s.write("precious", "a week of work")
	own := s.running(testenv.AsNobody(exec.Command("sh", "-c", "echo ready; exec sleep 600")))
	for _, file := range []string{"none.xtop", "precious"} {
		s.refuses(testenv.AsNobody(s.command("record", "--probes", "cpu", "--cpu-source", "ebpf", "-d", "1ms", "-f", "-o", file, own)),
			1, "nothing can be recorded", "sudo xtop record")
	}
	if got := s.read("precious"); got != "a week of work" || len(s.files("*")) != 1 {
		t.Errorf("the file holds %q, beside %v", got, s.files("*"))
	}
}

func TestExistingFilesAreKept(t *testing.T) {
	s := newShell(t)
	s.write("precious", "a week of work")
	s.write("broken", "#!/no/such/interpreter\n")
	s.refuses(s.command("record", "-o", "precious", "--", "true"), 1, "already exists", "--force")
	s.refuses(s.command("record", "-o", "precious", "--force", "--", "./broken"), 1, "cannot run")
	s.refuses(s.command("record", "-o", "no/such/dir", "--", "true"), 1, "no/such/dir")
	s.refuses(s.command("export", "missing.xtop", "--format", "folded", "-o", "precious", "--force"), 1, "missing.xtop")
	if got := s.read("precious"); got != "a week of work" || len(s.files("*")) != 2 {
		t.Errorf("the file holds %q, beside %v", got, s.files("*"))
	}

	s.write("empty", "") // as mktemp makes it
	s.ok("record", "-o", "empty", "--", "true")
	s.ok("record", "-o", "precious", "--force", "--", "true")
	s.refuses(s.command("export", "precious", "--format", "folded", "-o", "."), 1, "directory")
	s.refuses(s.command("export", "precious", "--format", "folded", "-o", "./precious", "--force"), 1, "being read")
	for _, name := range []string{"empty", "precious"} {
		if info, err := os.Stat(s.path(name)); err != nil || info.Mode().Perm() != 0o600 || s.summary(name).Truncated {
			t.Errorf("%s is not a whole recording of mode 0600: %v, %v", name, info.Mode(), err)
		}
	}
	if files := s.files("*"); len(files) != 3 {
		t.Errorf("left behind: %v", files)
	}
}

func TestBadRecordings(t *testing.T) {
	s := newShell(t)
	s.ok("record", "-o", "good.xtop", "--", "true")
	s.output("mkdir", "empty")
	s.write("text", "this is not a recording, however long it goes on\n")
	// The version follows the magic, and is followed by its complement.
	s.write("newer.xtop", strings.Replace(s.read("good.xtop"), "\x01\x00\xfe\xff", "\x63\x00\x9c\xff", 1))
	for _, command := range [][]string{{"report"}, {"replay"}, {"export", "--format", "folded"}} {
		for file, want := range map[string]string{
			"missing": "no such file", "empty": "no recordings", "text": "not an xtop recording", "newer.xtop": "newer",
		} {
			s.refuses(s.command(append(command, file)...), 1, file, want)
		}
	}
	s.refuses(s.command("report", "good.xtop", "--from", "1h"), 1, "only")
	s.refuses(s.command("report", "good.xtop", "./good.xtop"), 1, "count twice")

	good := s.read("good.xtop")
	s.write("cut.xtop", good[:len(good)-1])
	for _, command := range [][]string{{"report", "--view", "top"}, {"export", "--format", "folded"}} {
		s.contains(s.expect(s.start(s.command(append(command, "cut.xtop")...)), 0).stderr.String(), "ends early")
	}
}

func TestRecordOfAShortCommand(t *testing.T) {
	s := newShell(t)
	r := s.expect(s.start(s.command("record", "--probes", "cpu", "-o", "it's here", "--", "true")), 0)
	s.contains(r.stderr.String(), `xtop replay 'it'\''s here'`)
	s.contains(s.ok("report", "it's here", "--json"), `"launch_count":null`)

	// Until the command begins, its process is a copy of xtop, which is many times its size.
	var meters struct {
		Rows []struct {
			Name string
			Max  int
		}
	}
	s.decode(s.ok("report", "it's here", "--view", "meters", "--json"), &meters)
	for _, row := range meters.Rows {
		if row.Name == "job.rss.bytes" && row.Max > 5<<20 {
			t.Errorf("true is said to have used %d bytes", row.Max)
		}
	}
}

func TestWithoutATerminal(t *testing.T) {
	s := newShell(t)
	pid := s.sleeper()
	s.ok("record", "-o", "a.xtop", "--", "true")
	s.refuses(s.command(), 1, "terminal", "xtop record")
	s.refuses(s.command("attach", pid), 1, "terminal", "xtop record "+pid)
	s.refuses(s.command("run", "--", "true"), 1, "terminal", "xtop record --")
	s.refuses(s.command("replay", "a.xtop"), 1, "terminal", "xtop report a.xtop")
}

func TestVersionHelpAndCompletion(t *testing.T) {
	s := newShell(t)
	if version := s.ok("version"); !strings.HasPrefix(version, "xtop ") || version != s.ok("--version") {
		t.Errorf("version = %q", version)
	}
	s.contains(s.ok("--help"), "attach", "record", "replay", "doctor")
	s.write("completion", s.ok("completion", "bash"))
	s.expect(s.start(s.program("bash", "-c", "source ./completion && complete -p xtop")), 0)
	pid := s.sleeper()
	s.contains(s.ok("__complete", "attach", ""), "\n"+pid+"\t")
}
