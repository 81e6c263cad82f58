package stacks

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"xtop/internal/testenv"
)

func TestAPerfMapOfAnotherIsNotUsed(t *testing.T) {
	t.Parallel()
	testenv.Root(t)
	pid := testenv.Start(t, testenv.AsNobody(exec.Command("sh", "-c", "echo ready; exec sleep 600"))).PID
	path := fmt.Sprintf("/tmp/perf-%d.map", pid)
	t.Cleanup(func() { _ = os.Remove(path) })
	want := func(text string) {
		t.Helper()
		if got := fmt.Sprint(newResolver(t).Process(open(t, pid)).CheckJIT()); !strings.Contains(got, text) {
			t.Errorf("the status is %q, want %q", got, text)
		}
	}
	_ = os.Remove(path) // an earlier process may have left one
	check(t, os.WriteFile(path, []byte("1000 10 secret\n"), 0o600))
	want("is not used: permission denied")
	check(t, os.Chmod(path, 0o644))
	want("JIT, perf map")
	check(t, os.Chown(path, 4242, 4242))
	want("belongs to another user")
	check(t, os.Chown(path, testenv.Nobody, testenv.Nobody))
	check(t, os.Chtimes(path, time.Time{}, time.Now().Add(-time.Hour)))
	want("older than the process")
}
