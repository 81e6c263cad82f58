package ui

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"xtop/recorder"
)

// sources are the files that a script's target can read.
type sources map[string]recorder.SourceText

func (s sources) ReadSource(path string) recorder.SourceText { return s[path] }

func newJobWithSource(t *testing.T) *script {
	t.Helper()
	lines := make([]string, 80)
	for i := range lines {
		lines[i] = fmt.Sprintf("\tstatement_%d()", i+1)
	}
	lines[9] = "\tprint('\x1b[2J\xff 函数', " + strings.Repeat("x, ", 40) + "the_end)"
	s := newScript(t, "job.py")
	s.sources = sources{"/app/job.py": {Lines: lines}, "/app/secret.py": {Note: "The process's owner may not read it"}}
	s.sample(rootPID, rootPID, 50, "main@job.py:70;work@job.py:40")
	s.sample(rootPID, rootPID, 20, "main@job.py:70;work@job.py:10;memcpy")
	s.sample(rootPID, rootPID, 18, "main@job.py:71;hidden@secret.py:3")
	s.sample(rootPID, rootPID, 12, "main@job.py:72;absent@lib/absent.py:2")
	s.pass(time.Second)
	return s
}

func TestSourceOfAFrame(t *testing.T) {
	s := show(t, 100, 30, Config{Session: newJobWithSource(t).replay()})
	s.press("V").want("Select a function first")
	s.press("2").want("V source").press("V").golden("source")
	s.want("work  /app/job.py", "> ", "job.py:40", "statement_37()", "not statement_36()", `print('\x1b[2J\xff`, "not the_end")
	s.press("n").want("job.py:10   total 20.0%")
	s.press("llllll").want("the_end")
	s.press("x", "enter", "esc").want("callers of work")

	s.press("1", "/main", "enter", "n", "V").want("main  /app/job.py", "70.0%", "18.0%", "statement_72()")
	s.resize(20, 5).resize(1, 1).resize(100, 30).press("2").want("not statement_")
}

func TestSourceThatIsNotAtHand(t *testing.T) {
	recorded := newJobWithSource(t).replay()
	for name, why := range map[string]string{"memcpy": "It has no lines", "hidden": "owner may not read it", "absent": "--source-dir"} {
		show(t, 120, 30, Config{Session: recorded}).press("2", "/"+name, "enter", "V").want(why)
	}

	dir := t.TempDir()
	for mode, want := range map[os.FileMode]string{0o644: "from_the_copy", 0o600: "not from_the_copy"} {
		path := filepath.Join(dir, "absent.py")
		if err := os.WriteFile(path, []byte("def absent():\n    from_the_copy()\n"), mode); err != nil || os.Chmod(path, mode) != nil {
			t.Fatal(err)
		}
		if mode == 0o644 || os.Geteuid() == 0 {
			show(t, 120, 30, Config{Session: recorded, SourceDir: dir}).press("2", "/absent", "enter", "V").want(want)
		}
	}
}
