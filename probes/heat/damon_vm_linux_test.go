//go:build vm

package heat

import (
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	"xtop/internal/target"
	"xtop/internal/testenv"
	"xtop/recorder"
)

// freeDAMON turns off the guest's own monitor of idle time, if it has one.
func freeDAMON(t *testing.T) {
	testenv.VM(t)
	if path := "/sys/module/damon_stat/parameters/enabled"; setting(path) == "Y" {
		t.Log("turning damon_stat off")
		testenv.Set(t, path, "N")
	}
}

func locate(t *testing.T, all, runs int, more ...string) {
	freeDAMON(t)
	r := newRig(t, all, runs, more...)
	r.collect(recorder.HeatDAMON, 500*time.Millisecond)
	m := r.awaitSize()
	t.Logf("%d of %d MiB are hot, in %d cells, of which %d KiB are misplaced; %d MiB are huge", m.Hot>>20, m.Resident>>20, len(m.Cells), r.misplaced(m)>>10, m.Huge>>20)
	if len(m.Cells) == 0 || r.misplaced(m) > int64(runs)*run/10 {
		all := testenv.EventsOf[*recorder.ProbeStatus](r.events)
		t.Errorf("the runs are not located: %+v", all[len(all)-1])
	}
}

func TestDAMONLocatesTheRuns(t *testing.T) { locate(t, 16, 3) }

// Emulation makes this one too slow for .ci/vm/suites.
func TestDAMONAtFullSize(t *testing.T) { locate(t, 512, 50) }

func setting(path string) string {
	text, _ := os.ReadFile(path)
	return strings.TrimSpace(string(text))
}

func TestDAMONGoesWithXtop(t *testing.T) {
	const variable = "XTOP_TEST_DAMON_TARGET"
	freeDAMON(t)
	if pid, _ := strconv.Atoi(os.Getenv(variable)); pid != 0 {
		job, _ := target.NewJob(pid)
		t.Fatal(Run(t.Context(), Config{Job: job, Sink: &testenv.Events{}, Budget: 1, Source: recorder.HeatDAMON, shortest: time.Minute}))
	}
	r := newRig(t, 1, 0)
	child := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	child.Env = append(os.Environ(), variable+"="+strconv.Itoa(r.job.Root.PID))
	child.Stdout = os.Stderr
	if err := child.Start(); err != nil {
		t.Fatal(err)
	}
	testenv.Eventually(t, "the monitor", func() bool { return setting(damonState) == "on" })
	_ = child.Process.Kill()
	_ = child.Wait()
	testenv.Eventually(t, "its removal", func() bool { return setting(damonCount) == "0" })
}

func TestDAMONLeavesAnotherUserAlone(t *testing.T) {
	freeDAMON(t)
	if err := writeAll("", damonCount, 1, damonRoot+"0/contexts/nr_contexts", 1, damonMark, 12345); err != nil {
		t.Fatal(err)
	}
	defer testenv.Set(t, damonCount, "0")
	r := newRig(t, 1, 1)
	r.collect("", 100*time.Millisecond)
	testenv.Eventually(t, "an interval", func() bool { return len(testenv.EventsOf[*recorder.Heat](r.events)) > 0 })
	if status := testenv.EventsOf[*recorder.ProbeStatus](r.events)[0]; !strings.Contains(status.Cause, "DAMON is in use") || setting(damonMark) != "12345" {
		t.Errorf("got %+v, and the other's setting is %s", status, setting(damonMark))
	}
}
