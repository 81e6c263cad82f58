package cli

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"xtop/internal/target"
)

func TestDisplayName(t *testing.T) {
	for line, want := range map[string]string{
		"python3 -u /src/train.py --lr 1":         "train.py",
		"/env/bin/python -X dev -W ignore job.py": "job.py",
		"python -m torch.distributed.run x.py":    "torch.distributed.run",
		"python -c pass":                          "comm",
		"python -W":                               "comm",
		"python":                                  "comm",
		"redis-server redis.conf":                 "comm",
	} {
		if got := displayName("comm", strings.Fields(line)); got != want {
			t.Errorf("%s: %q, want %q", line, got, want)
		}
	}
}

func TestANameMeansTheTopOfEachJob(t *testing.T) {
	process := func(pid, parent int, line string) listed {
		return listed{Info: target.Info{PID: pid, PPID: parent, Name: strings.Fields(line)[0], Command: strings.Fields(line)}}
	}
	all := []listed{
		process(1, 0, "init"),
		process(10, 1, "python train.py"), process(11, 10, "sh"), process(12, 11, "python train.py"),
		process(20, 1, "python serve.py"),
		process(30, 1, "orphan"), process(31, 32, "looped"), process(32, 33, "a"), process(33, 32, "b"),
	}
	for name, want := range map[string][]int{"train.py": {10}, "python": {10, 20}, "looped": {31}, "train": nil} {
		if got := jobsNamed(name, all); !slices.Equal(got, want) {
			t.Errorf("%s: %v, want %v", name, got, want)
		}
	}
}

func TestATargetCannotChooseWhereItsRecordingGoes(t *testing.T) {
	for _, name := range []string{"../../etc/cron.d/x", "a b\x1b[2J\xff", "", strings.Repeat("long", 100)} {
		if got := defaultFileName(name, ".xtop"); !regexp.MustCompile(`^xtop-[\w.]{1,40}-\d{8}-\d{6}\.xtop$`).MatchString(got) {
			t.Errorf("%q gives %q", name, got)
		}
	}
}

func TestTheLogsTail(t *testing.T) {
	t.Chdir(t.TempDir())
	log, err := createLog("job")
	if err != nil {
		t.Fatal(err)
	}
	defer log.close()
	if _, err := log.file.WriteString(strings.Repeat("x", 2*tailBytes) + "\nepoch 1\r\n 10%\r 20%\r"); err != nil {
		t.Fatal(err)
	}
	if got, want := log.tail(), []string{"epoch 1", " 20%"}; !slices.Equal(got, want) {
		t.Errorf("tail() = %.20q, want %q", got, want)
	}
	log.removeIfEmpty()
	if _, err := os.Stat(log.file.Name()); err != nil {
		t.Errorf("a log with output was removed: %v", err)
	}
}
