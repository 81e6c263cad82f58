package testenv

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// Pythons returns the interpreters to test: those in XTOP_TEST_PYTHONS, a list like PATH, or else python3.
func Pythons(tb testing.TB) []string {
	tb.Helper()
	if list := filepath.SplitList(os.Getenv("XTOP_TEST_PYTHONS")); len(list) > 0 {
		return list
	}
	// What is on PATH may be a script that starts the interpreter, as pyenv's is.
	path, err := exec.Command(Tool(tb, "python3"), "-c", "import sys; print(sys.executable)").Output()
	if err != nil {
		tb.Skipf("needs a python3 that runs: %v", err)
	}
	return []string{strings.TrimSpace(string(path))}
}
