package target

import (
	"os/exec"
	"runtime"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"xtop/internal/testenv"
)

// A signal that comes just after the seize stops the thread itself, and is delivered only if the tracer hands it back.
func TestASignalTakenByTheTracerIsDelivered(t *testing.T) {
	for name, proceed := range map[string]func(*request){
		"the tracer detaches": func(r *request) { _, _ = r.visit() },
		"the tracer dies":     func(r *request) { _, _ = r.await() },
	} {
		t.Run(name, func(t *testing.T) {
			cmd := exec.Command("sh", "-c", "echo ready; exec sleep 600")
			p, err := Open(testenv.Start(t, cmd).PID)
			if err != nil {
				t.Fatal(err)
			}
			var trace func()
			trace = func() {
				runtime.LockOSThread()
				if unix.Gettid() == self { // this thread would not end with the goroutine
					go trace()
					return
				}
				if ptrace(unix.PTRACE_SEIZE, p.PID, 0) != 0 || syscall.Kill(p.PID, syscall.SIGTERM) != nil {
					return
				}
				for stat, _ := p.Stat(p.PID); stat.State != 't' && p.Alive(); stat, _ = p.Stat(p.PID) {
					time.Sleep(time.Millisecond)
				}
				proceed(&request{process: p, tid: p.PID, while: func(*Stopped) error { return nil }})
			}
			go trace()
			testenv.Eventually(t, "the signal to end the process", func() bool { return !p.Alive() })
			if err := cmd.Wait(); err == nil || err.Error() != "signal: terminated" {
				t.Errorf("got %v", err)
			}
		})
	}
}
