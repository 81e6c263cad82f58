package cpu_test

import (
	"bufio"
	"context"
	"encoding/json"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"xtop/internal/stacks"
	"xtop/internal/target"
	"xtop/internal/testenv"
	"xtop/probes/cpu"
	"xtop/recorder"
)

// Tests run the sampler in a copy of the test program, so that it can have other rights, limits and namespaces.
const requestVariable = "XTOP_TEST_SAMPLER"

// A request tells that copy what to do. It samples until its standard input closes.
type request struct {
	PID      int
	Source   cpu.Source
	Hz       int
	Budget   float64
	NoPython bool

	Command     []string // mount /proc and start this, in place of PID
	Descriptors uint64   // a limit
	LockedBytes uint64   // a limit
	Forbid      []uint32 // system calls
}

// A message is one event from it.
type message struct {
	Started bool                  `json:",omitempty"`
	Error   string                `json:",omitempty"`
	Sample  *sample               `json:",omitempty"`
	Process *recorder.Process     `json:",omitempty"`
	Thread  *recorder.Thread      `json:",omitempty"`
	Status  *recorder.ProbeStatus `json:",omitempty"`
	Loss    *recorder.Loss        `json:",omitempty"`
}

type sample struct {
	Time     recorder.Time
	PID, TID int
	Period   time.Duration
	Cut      recorder.Cut
	Stack    string // ";root;…;leaf;"
	Kernel   bool
}

func TestMain(m *testing.M) {
	text := os.Getenv(requestVariable)
	if text == "" {
		os.Exit(m.Run())
	}
	out := &printer{out: bufio.NewWriter(os.Stdout), names: map[recorder.Frame]string{}}
	if err := serve(text, out); err != nil {
		out.print(message{Error: err.Error()})
	}
	out.flush()
}

func serve(text string, out *printer) error {
	var r request
	if err := json.Unmarshal([]byte(text), &r); err != nil {
		return err
	}
	if err := r.confine(); err != nil {
		return err
	}
	job, err := target.NewJob(r.PID)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(context.Background())
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		cancel()
	}()
	go func() {
		for range time.Tick(20 * time.Millisecond) {
			out.flush()
		}
	}()
	resolver := stacks.NewResolver()
	resolver.NoPython = r.NoPython
	return cpu.Run(ctx, cpu.Config{
		Job: job, Stacks: resolver, Sink: out, Hz: r.Hz, Source: r.Source, Budget: r.Budget, NoPython: r.NoPython,
		Started: func() { out.print(message{Started: true}) },
	})
}

func (r *request) confine() error {
	if r.Command != nil {
		if err := unix.Mount("proc", "/proc", "proc", 0, ""); err != nil {
			return err
		}
		// It ends with this program, which is the first of its namespace. Its own namespace is nested in that.
		cmd := exec.Command(r.Command[0], r.Command[1:]...)
		cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWPID}
		if err := cmd.Start(); err != nil {
			return err
		}
		r.PID = cmd.Process.Pid
	}
	for resource, limit := range map[int]uint64{unix.RLIMIT_NOFILE: r.Descriptors, unix.RLIMIT_MEMLOCK: r.LockedBytes} {
		if limit != 0 {
			if err := unix.Setrlimit(resource, &unix.Rlimit{Cur: limit, Max: limit}); err != nil {
				return err
			}
		}
	}
	return testenv.Forbid(r.Forbid...)
}

// printer is the sampler's Sink.
type printer struct {
	mu    sync.Mutex
	out   *bufio.Writer
	names map[recorder.Frame]string
}

func (p *printer) Emit(event recorder.Event) {
	var m message
	switch e := event.(type) {
	case *recorder.Sample:
		m.Sample = &sample{Time: e.Time, PID: e.PID, TID: e.TID, Period: e.Period, Cut: e.Stack.Cut}
		var stack strings.Builder
		for _, frame := range slices.Backward(e.Stack.Frames) {
			if frame.Module != nil && frame.Module.Kind == recorder.FrameKernel {
				m.Sample.Kernel = true // naming these would read all the kernel's symbols
			} else if !frame.Interpreter {
				stack.WriteString(";" + p.name(frame))
			}
		}
		m.Sample.Stack = stack.String() + ";"
	case *recorder.Process:
		m.Process = e
	case *recorder.Thread:
		m.Thread = e
	case *recorder.ProbeStatus:
		m.Status = e
	case *recorder.Loss:
		m.Loss = e
	}
	p.print(m)
}

func (p *printer) name(frame recorder.Frame) string {
	if frame.Module == nil {
		return frame.Symbol.Name
	}
	if p.names[frame] == "" {
		p.names[frame] = frame.Module.Symbols.Function(frame.Addr).Name
	}
	return p.names[frame]
}

func (p *printer) print(m message) {
	p.mu.Lock()
	defer p.mu.Unlock()
	_ = json.NewEncoder(p.out).Encode(m)
}

func (p *printer) flush() {
	p.mu.Lock()
	defer p.mu.Unlock()
	_ = p.out.Flush()
}
