package sched

import (
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"xtop/internal/target"
	"xtop/internal/testenv"
	"xtop/recorder"
)

// It is not parallel, because another test's fork would keep the closed link open.
func TestAWaitWhoseEndWasMissedIsNotRunningTime(t *testing.T) {
	testenv.Root(t)
	flag := filepath.Join(t.TempDir(), "spinning")
	cmd := exec.Command("sh", "-c", `echo ready; while read -r _; do : >"$0"; while [ -e "$0" ]; do :; done; done`, flag)
	stdin, err := cmd.StdinPipe()
	must(t, err)
	job, err := target.NewJob(testenv.Start(t, cmd).PID)
	must(t, err)
	k, err := loadKernel(job.Root, usualRing)
	must(t, err)
	defer k.Close()
	k.Follow(job)
	must(t, k.start(testenv.Patience()))

	await := func(state uint8) (thread kernelThread) {
		testenv.Eventually(t, "the thread to change its state", func() bool {
			threads := k.readThreads()
			if len(threads) == 1 {
				thread = threads[0]
			}
			return thread.Epoch == k.epoch && thread.Wait.State == state
		})
		return thread
	}
	spin := func() {
		_, err := io.WriteString(stdin, "\n")
		must(t, err)
		testenv.Eventually(t, "the thread to run", func() bool { _, err := os.Stat(flag); return err == nil })
	}
	spin()
	must(t, os.Remove(flag))
	await(stateBlocked)

	// If the thread is preempted as the program comes back, its next event is an ordinary switch-in.
	testenv.Eventually(t, "a switch-out that follows no switch-in", func() bool {
		must(t, k.links[0].Close())
		spin()
		before := await(stateRunnable)
		unseen := recorder.Now().Sub(before.Wait.Woke)
		link, err := k.Link(switchPrograms[0][0], switchPrograms[0][1])
		must(t, err)
		k.links[0] = link
		must(t, os.Remove(flag))
		after := await(stateBlocked)

		if ran, awake := after.Totals.Running-before.Totals.Running, after.Wait.Since.Sub(before.Wait.Woke); ran <= 0 || ran > awake {
			t.Fatalf("the thread ran for %v of the %v that it was awake", ran, awake)
		}
		return after.Totals.Runnable-before.Totals.Runnable < unseen
	})
}
