// Package demo is the built-in workload: a small service that renders thumbnails on one thread and indexes its access
// log on another. All of its work is real, and it hides one mistake for a flame graph to find.
package demo

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"time"
)

// Name is the workload's process name. A copy of xtop that is started under it becomes the workload.
const Name = "xtop-demo"

const workloadArgument = "--serve"

// A Workload is a running demo.
type Workload struct {
	PID int
	cmd *exec.Cmd
}

// Start runs the workload in a process of its own, which ends when xtop does, however that happens.
func Start() (*Workload, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, fmt.Errorf("start the demo: %w", err)
	}
	cmd := &exec.Cmd{Path: self, Args: []string{Name, workloadArgument}}
	// cmd keeps this pipe open, and the workload ends when it closes.
	if _, err := cmd.StdinPipe(); err != nil {
		return nil, fmt.Errorf("start the demo: %w", err)
	}
	ready, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return nil, fmt.Errorf("start the demo: %w", err)
	}
	w := &Workload{PID: cmd.Process.Pid, cmd: cmd}
	if _, err := ready.Read(make([]byte, 1)); err != nil {
		w.Stop()
		return nil, fmt.Errorf("start the demo: it ended with %s", cmd.ProcessState)
	}
	return w, nil
}

// Stop ends the workload. Nothing may be tracing it.
func (w *Workload) Stop() {
	_ = w.cmd.Process.Kill()
	_ = w.cmd.Wait() // reports the kill
}

func init() {
	// A worker that landed on the first thread would give the whole process its name.
	if isWorkload() {
		runtime.LockOSThread()
	}
}

func isWorkload() bool {
	return len(os.Args) == 2 && os.Args[0] == Name && os.Args[1] == workloadArgument
}

// RunIfWorkload never returns in a process that Start started. Call it first in main.
func RunIfWorkload() {
	if !isWorkload() {
		return
	}
	// These files are Linux's; elsewhere the names stay as they are.
	_ = os.WriteFile("/proc/self/comm", []byte(Name), 0)
	runtime.GOMAXPROCS(2)
	go serveThumbnails()
	go indexLog()
	fmt.Println("ready")
	_, _ = io.Copy(io.Discard, os.Stdin)
	os.Exit(0)
}

// nameThread gives the calling goroutine a thread of its own, with that name.
func nameThread(name string) {
	runtime.LockOSThread()
	_ = os.WriteFile("/proc/thread-self/comm", []byte(name), 0)
}

// rest sleeps so that the work since start comes to the given share of a core, and returns the time.
func rest(start time.Time, share float64) time.Time {
	time.Sleep(time.Duration(float64(time.Since(start)) * (1 - share) / share))
	return time.Now()
}
