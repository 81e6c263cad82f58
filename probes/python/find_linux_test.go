package python

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"xtop/internal/fault"
	"xtop/internal/testenv"
)

func TestOtherProgramsAreNotPython(t *testing.T) {
	if in, err := tryFind(t, os.Getpid()); in != nil || err != nil {
		t.Errorf("got %v, %v for a Go program", in, err)
	}
	// Nor does the name make one so.
	impostor := filepath.Join(t.TempDir(), "python3.12")
	if err := os.Rename(testenv.Compile(t, "gcc", "split/split.c"), impostor); err != nil {
		t.Fatal(err)
	}
	if in, err := tryFind(t, testenv.Start(t, exec.Command(impostor)).PID); in != nil || err != nil {
		t.Errorf("got %v, %v for a C program", in, err)
	}
}

func TestUnknownVersionIsRefused(t *testing.T) {
	program := testenv.Start(t, exec.Command(testenv.Compile(t, "gcc", "python/future.c", "-rdynamic")))
	in, err := tryFind(t, program.PID)
	if in != nil || err == nil {
		t.Fatalf("got %v, %v", in, err)
	}
	if cause, remedy := fault.Split(err); !strings.Contains(cause, "Python 3.99.2") || !strings.Contains(remedy, "3.9 to 3.14") {
		t.Errorf("got %q with the remedy %q", cause, remedy)
	}
}
