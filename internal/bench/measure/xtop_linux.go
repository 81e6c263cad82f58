package measure

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"syscall"
	"time"

	"github.com/charmbracelet/x/vt"
	"github.com/creack/pty"
	"golang.org/x/sys/unix"

	"xtop/recorder"
	"xtop/recorder/query"
)

// Xtop is the path of the binary that is measured.
type Xtop string

// Build builds the checkout's xtop into dir, unless a binary is given.
func Build(given, dir string) (Xtop, error) {
	if given != "" {
		path, err := filepath.Abs(given)
		return Xtop(path), err
	}
	path := filepath.Join(dir, "xtop")
	if text, err := exec.Command("go", "build", "-o", path, "xtop").CombinedOutput(); err != nil {
		return "", fmt.Errorf("build xtop: %w: %s", err, text)
	}
	return Xtop(path), nil
}

// Command returns a command that runs xtop.
func (x Xtop) Command(args ...string) *exec.Cmd { return exec.Command(string(x), args...) }

// Report decodes a view of a recording.
func (x Xtop) Report(into any, file, view string, flags ...string) error {
	cmd := x.Command(append([]string{"report", file, "--json", "--view", view}, flags...)...)
	cmd.Stderr = os.Stderr
	text, err := cmd.Output()
	if err != nil {
		return fmt.Errorf("report %s: %w", file, err)
	}
	return json.Unmarshal(text, into)
}

// A Recorder is a running xtop record.
type Recorder struct {
	*exec.Cmd
	File    string
	started time.Time
	stderr  bytes.Buffer
}

// Record starts recording pid.
func (x Xtop) Record(file string, pid int, flags ...string) (*Recorder, error) {
	_ = os.Remove(file) // AwaitProbe must not take an earlier recording for this one
	args := append([]string{"record", "--force", "-o", file, strconv.Itoa(pid)}, flags...)
	r := &Recorder{Cmd: x.Command(args...), File: file, started: time.Now()}
	r.Stderr = &r.stderr
	return r, r.Start()
}

// AwaitProbe waits until the recording shows that probe at work.
func (r *Recorder) AwaitProbe(name string) error {
	cause := "it never reported"
	for limit := time.Now().Add(2 * time.Minute); time.Now().Before(limit); time.Sleep(20 * time.Millisecond) {
		recorded, err := query.Open(r.File)
		if err != nil {
			continue
		}
		probes := recorded.Overview().Probes
		_ = recorded.Close()
		for _, probe := range probes {
			if probe.Name != name {
				continue
			}
			if cause = probe.Cause; probe.State == recorder.ProbeOK || probe.State == recorder.ProbeDegraded {
				return nil
			} else if probe.State == recorder.ProbeUnavailable {
				limit = time.Now()
			}
		}
	}
	return fmt.Errorf("the %s probe did not start: %s", name, cause)
}

// CPUTime returns the CPU time that a process has used.
func CPUTime(pid int) (time.Duration, error) {
	const schedulerClock = 2
	var used unix.Timespec
	if err := unix.ClockGettime(int32(^pid<<3|schedulerClock), &used); err != nil {
		return 0, fmt.Errorf("the CPU clock of pid %d: %w", pid, err)
	}
	return time.Duration(used.Nano()), nil
}

// Usage is what a profiler took for itself.
type Usage struct {
	Wall, CPU time.Duration // its children's CPU time counts too
	PeakRSS   int64
}

// UsageOf returns the usage of a command that has ended.
func UsageOf(cmd *exec.Cmd, started time.Time) Usage {
	state := cmd.ProcessState
	usage := Usage{Wall: time.Since(started), CPU: state.UserTime() + state.SystemTime()}
	if rusage, ok := state.SysUsage().(*syscall.Rusage); ok {
		usage.PeakRSS = rusage.Maxrss << 10
	}
	return usage
}

// Stop ends the recording as Ctrl-C does.
func (r *Recorder) Stop() (Usage, error) {
	_ = r.Process.Signal(os.Interrupt)
	if err := r.Wait(); err != nil {
		return Usage{}, fmt.Errorf("xtop record: %w: %s", err, &r.stderr)
	}
	return UsageOf(r.Cmd, r.started), nil
}

// FirstGraph returns the time from starting xtop attach on a 160x48 terminal until the screen matches frame.
func (x Xtop) FirstGraph(pid int, frame *regexp.Regexp) (time.Duration, error) {
	return FirstMatch(x.Command("attach", strconv.Itoa(pid)), frame)
}

// FirstMatch is FirstGraph for any command.
func FirstMatch(cmd *exec.Cmd, frame *regexp.Regexp) (time.Duration, error) {
	return LastStep(cmd, Step{Frame: frame})
}

// A Step is some keys, and the frame that they are to bring.
type Step struct {
	Keys  string
	Frame *regexp.Regexp
	Seen  func() // if set, is called when it has come
}

// LastStep takes the steps on a command's screen, and returns how long the last one took.
func LastStep(cmd *exec.Cmd, steps ...Step) (time.Duration, error) {
	cmd.Env = append(os.Environ(), "TERM=xterm-256color", "LANG=C.UTF-8")
	screen := vt.NewEmulator(160, 48)
	go func() { _, _ = io.Copy(io.Discard, screen) }() // its answers to xtop's questions
	started := time.Now()
	terminal, err := pty.StartWithSize(cmd, &pty.Winsize{Cols: 160, Rows: 48})
	if err != nil {
		return 0, err
	}
	timeout := time.AfterFunc(15*time.Second, func() { _ = cmd.Process.Kill() })
	defer func() {
		_ = cmd.Process.Signal(syscall.SIGTERM)
		_, _ = io.Copy(io.Discard, terminal)
		_ = cmd.Wait()
		timeout.Stop()
		terminal.Close()
	}()
	for buffer := make([]byte, 1<<16); ; {
		n, err := terminal.Read(buffer)
		if err != nil {
			return 0, fmt.Errorf("no frame matching %s appeared on:\n%s", steps[0].Frame, screen.String())
		}
		arrived := time.Since(started)
		if _, _ = screen.Write(buffer[:n]); !steps[0].Frame.MatchString(screen.String()) {
			continue
		}
		if steps[0].Seen != nil {
			steps[0].Seen()
		}
		if steps = steps[1:]; len(steps) == 0 {
			return arrived, nil
		}
		started = time.Now()
		if _, err := terminal.WriteString(steps[0].Keys); err != nil {
			return 0, err
		}
	}
}

// Timed runs cmd, and returns how long it took.
func Timed(cmd *exec.Cmd) (time.Duration, error) {
	cmd.Stderr = os.Stderr
	started := time.Now()
	err := cmd.Run()
	return time.Since(started), err
}
