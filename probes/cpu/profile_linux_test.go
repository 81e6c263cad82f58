package cpu_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"xtop/internal/target"
	"xtop/internal/testenv"
	"xtop/probes/cpu"
	"xtop/probes/internal/collect"
	"xtop/recorder"
)

// eachSource runs a test for each source. eBPF runs as root, and the others as the target's unprivileged owner.
func eachSource(t *testing.T, test func(*testing.T, cpu.Source), sources ...cpu.Source) {
	t.Helper()
	if sources == nil {
		sources = []cpu.Source{cpu.EBPF, cpu.Perf, cpu.Stop}
	}
	for _, source := range sources {
		t.Run(string(source), func(t *testing.T) {
			t.Parallel()
			need(t, source)
			test(t, source)
		})
	}
}

// need skips the test where the machine's settings rule the source out.
func need(t testing.TB, source cpu.Source) {
	t.Helper()
	if source == cpu.EBPF {
		testenv.Root(t)
		if _, err := os.Stat("/sys/kernel/btf/vmlinux"); errors.Is(err, fs.ErrNotExist) {
			t.Skip("needs a kernel with BTF")
		}
		return
	}
	if scope := collect.Setting("yama/ptrace_scope"); scope > "0" {
		t.Skipf("needs kernel.yama.ptrace_scope 0, not %s", scope)
	}
	if paranoid := collect.Setting("perf_event_paranoid"); source == cpu.Perf && (paranoid > "2" || paranoid == "") {
		t.Skipf("needs perf_event_paranoid of at most 2, not %q", paranoid)
	}
}

// A toy is a running target, owned by testenv.Nobody.
type toy struct {
	*target.Process
	stdin io.Writer
}

func startToy(t testing.TB, command ...string) *toy {
	t.Helper()
	cmd := testenv.AsNobody(exec.Command(command[0], command[1:]...))
	stdin, err := cmd.StdinPipe()
	if err != nil {
		t.Fatal(err)
	}
	p, err := target.Open(testenv.Start(t, cmd).PID)
	if err != nil {
		t.Fatal(err)
	}
	return &toy{p, stdin}
}

func (toy *toy) proceed() { _, _ = toy.stdin.Write([]byte{0}) }

// python returns a command that runs a script. Its text goes in the command, as Nobody may not reach the repository.
func python(t testing.TB, script string, args ...string) []string {
	t.Helper()
	text, err := os.ReadFile(testenv.Path(t, "testdata/"+script))
	if err != nil {
		t.Fatal(err)
	}
	pythons := testenv.Pythons(t)
	interpreter := pythons[len(pythons)-1]
	if err := testenv.AsNobody(exec.Command(interpreter, "-V")).Run(); err != nil {
		t.Skipf("needs a Python that any user can run: %v", err)
	}
	return append([]string{interpreter, "-c", string(text)}, args...)
}

// A profile is what a running sampler has sent so far.
type profile struct {
	t        *testing.T
	source   cpu.Source
	cmd      *exec.Cmd
	stdin    io.Closer
	messages chan message

	started   bool
	err       string
	samples   []sample
	processes map[int]recorder.Process
	threads   map[int]string
	statuses  map[string]recorder.ProbeStatus
	losses    map[string]int64
}

// attach samples a toy at a rate that makes tests quick.
func attach(t *testing.T, source cpu.Source, toy *toy) *profile {
	t.Helper()
	return startSampler(t, request{PID: toy.PID, Source: source, Hz: 1999}, source != cpu.EBPF)
}

// startSampler returns once sampling is on, or cannot be.
func startSampler(t *testing.T, r request, unprivileged bool) *profile {
	t.Helper()
	text, _ := json.Marshal(r)
	cmd := exec.Command("/proc/self/exe")
	cmd.Env, cmd.Stderr = append(os.Environ(), requestVariable+"="+string(text)), os.Stderr
	if unprivileged {
		testenv.AsNobody(cmd)
	}
	if r.Command != nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWPID, Unshareflags: syscall.CLONE_NEWNS}
	}
	stdin, err1 := cmd.StdinPipe()
	stdout, err2 := cmd.StdoutPipe()
	if err := errors.Join(err1, err2, cmd.Start()); err != nil {
		t.Fatal(err)
	}
	p := &profile{
		t: t, source: r.Source, cmd: cmd, stdin: stdin, messages: make(chan message, 1<<14),
		processes: map[int]recorder.Process{}, threads: map[int]string{},
		statuses: map[string]recorder.ProbeStatus{}, losses: map[string]int64{},
	}
	go func() {
		defer close(p.messages)
		for decoder := json.NewDecoder(stdout); ; {
			var m message
			if decoder.Decode(&m) != nil {
				return
			}
			p.messages <- m
		}
	}()
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		for range p.messages { //nolint:revive // lets the reader end
		}
		_ = cmd.Wait()
	})
	p.await("the start", func() bool { return p.started })
	return p
}

func (p *profile) await(what string, done func() bool) {
	p.t.Helper()
	for timeout := time.After(time.Minute); !done(); {
		select {
		case m, ok := <-p.messages:
			if !ok {
				p.t.Fatalf("the sampler ended before %s: %s", what, p.err)
			}
			p.add(m)
		case <-timeout:
			p.t.Fatalf("gave up waiting for %s; status %+v, losses %v, %d samples, the last %+v",
				what, p.statuses, p.losses, len(p.samples), p.samples[max(0, len(p.samples)-3):])
		}
	}
}

func (p *profile) add(m message) {
	switch {
	case m.Started:
		p.started = true
	case m.Sample != nil:
		p.samples = append(p.samples, *m.Sample)
	case m.Process != nil:
		p.processes[m.Process.PID] = *m.Process
	case m.Thread != nil:
		p.threads[m.Thread.TID] = m.Thread.Name
	case m.Status != nil:
		p.statuses[m.Status.Name] = *m.Status
	case m.Loss != nil:
		p.losses[m.Loss.Reason] += m.Loss.Count
	default:
		p.err = m.Error
	}
}

// finish ends sampling, takes the remaining events and returns Run's error.
func (p *profile) finish() string {
	p.stdin.Close()
	for m := range p.messages {
		p.add(m)
	}
	return p.err
}

// awaitCalls waits for n samples whose stacks hold calls, such as "main;work", and returns them.
func (p *profile) awaitCalls(n int, calls string) []sample {
	p.t.Helper()
	var found []sample
	seen := 0
	p.await(calls, func() bool {
		for ; seen < len(p.samples); seen++ {
			if p.samples[seen].has(calls) {
				found = append(found, p.samples[seen])
			}
		}
		return len(found) >= n
	})
	return found
}

func (s sample) String() string { return fmt.Sprintf("%d/%d %s: %.600s", s.PID, s.TID, s.Cut, s.Stack) }

func (s sample) has(calls string) bool {
	return calls == "" || strings.Contains(s.Stack, ";"+calls+";")
}

// checkWhole checks that 99% of the samples reach the root, and do so through calls.
func checkWhole(t *testing.T, samples []sample, calls string) {
	t.Helper()
	var bad []sample
	for _, s := range samples {
		if s.Cut != recorder.Complete || !s.has(calls) {
			bad = append(bad, s)
		}
	}
	t.Logf("%d of %d stacks are whole", len(samples)-len(bad), len(samples))
	for _, s := range bad[:min(len(bad), 3)] {
		t.Log(s)
	}
	if len(bad) > max(1, len(samples)/100) {
		t.Errorf("%d of %d stacks are cut or lack %q", len(bad), len(samples), calls)
	}
}

// checkSplit checks the toy's split to 3 points, or to five standard deviations where the samples are too few for that.
// It takes together samples to be worth one independent one.
func checkSplit(t *testing.T, samples []sample, together int, prefix string) {
	t.Helper()
	for name, want := range map[string]float64{"w60": 0.6, "w30": 0.3, "w10": 0.1} {
		count := 0
		for _, s := range samples {
			if s.has(prefix + "step;" + prefix + name) {
				count++
			}
		}
		n := float64(len(samples))
		got, tolerance := float64(count)/n, max(0.03, 5*math.Sqrt(want*(1-want)*float64(together)/n))
		t.Logf("%s: %.1f%%", name, 100*got)
		if math.Abs(got-want) > tolerance {
			t.Errorf("%s has %.1f%% of %d samples, want %.0f ± %.1f", name, 100*got, len(samples), 100*want, 100*tolerance)
		}
	}
}
