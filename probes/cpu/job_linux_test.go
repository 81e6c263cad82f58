package cpu_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"xtop/internal/testenv"
	"xtop/probes/cpu"
	"xtop/probes/internal/collect"
	"xtop/recorder"
)

// The toy's modes that differ only in what they are expected to show.
func TestFollowsTheJob(t *testing.T) {
	t.Parallel()
	program := awkward(t)
	split := testenv.Toys[0].Build(t)
	library := testenv.Compile(t, "gcc", "split/split.c", "-O2", "-shared", "-fPIC", "-Wl,-Bsymbolic")
	run := func(name string, command []string, check func(*testing.T, *toy, *profile), sources ...cpu.Source) {
		t.Run(name, func(t *testing.T) {
			eachSource(t, func(t *testing.T, source cpu.Source) {
				toy := startToy(t, append([]string{program}, command...)...)
				p := attach(t, source, toy)
				toy.proceed()
				check(t, toy, p)
			}, sources...)
		})
	}

	// Hard case C3.
	run("library loaded later", []string{"dlopen", library}, func(t *testing.T, _ *toy, p *profile) {
		checkWhole(t, p.awaitCalls(50, "spin"), "main;root_loop;step")
	})
	// Hard case C5.
	run("exec", []string{"exec", split}, func(t *testing.T, toy *toy, p *profile) {
		checkWhole(t, p.awaitCalls(50, "spin"), "main;root_loop;step")
		if process := p.processes[toy.PID]; process.Name != "split" || !slices.Equal(process.Command, []string{split}) {
			t.Errorf("after the exec the process is %+v", process)
		}
	})
	// Hard case C6.
	run("first thread has exited", []string{"first-thread-exits"}, func(t *testing.T, _ *toy, p *profile) {
		p.awaitCalls(1, "old_work")
		p.samples = nil
		checkWhole(t, p.awaitCalls(50, ""), "old_work;burn")
	})
	// Hard case C21.
	run("rename", []string{"rename"}, func(_ *testing.T, toy *toy, p *profile) {
		const name = "re)named;\n"
		p.await("the new name", func() bool { return p.threads[toy.PID] == name && p.processes[toy.PID].Name == name })
	})
	run("children old and new", []string{"children"}, func(t *testing.T, toy *toy, p *profile) {
		for _, work := range []string{"old_work", "new_work"} {
			samples := p.awaitCalls(30, work)
			checkWhole(t, samples, "main;in_child;"+work)
			if child := p.processes[samples[0].PID]; child.PPID != toy.PID || child.Name != "awkward" {
				t.Errorf("%s runs in %+v, want a child of %d", work, child, toy.PID)
			}
		}
	})
	run("orphan of a double fork", []string{"orphan"}, func(t *testing.T, _ *toy, p *profile) {
		checkWhole(t, p.awaitCalls(30, "orphan_work"), "leave_orphan")
	}, cpu.EBPF, cpu.Perf)
	run("processes of 50 ms", []string{"brief"}, func(t *testing.T, _ *toy, p *profile) {
		pids := map[int]bool{}
		for _, s := range p.awaitCalls(500, "main;brief_work;burn") {
			pids[s.PID] = true
			if name := p.processes[s.PID].Name; name != "awkward" || s.Cut != recorder.Complete {
				t.Fatalf("pid %d is named %q, and its stack %s is %v", s.PID, name, s.Stack, s.Cut)
			}
		}
		// The rest are of the loader and the kernel, or of a process that ended while the sampler waited for a CPU.
		if len(pids) < 4 || len(p.samples) > 1000 {
			t.Errorf("500 of %d samples are named, in %d processes", len(p.samples), len(pids))
		}
	}, cpu.EBPF, cpu.Perf)
	// Hard case C7, with the two that follow: only eBPF samples brief threads, and the others show the shortfall.
	run("threads old and new", []string{"threads"}, func(t *testing.T, toy *toy, p *profile) {
		for _, name := range []string{"old", "new"} {
			tid := p.awaitCalls(10, name+"_work")[0].TID
			p.await("the name "+name, func() bool { return p.threads[tid] == name })
		}
		checkTimeAddsUp(t, toy, p)
	})
	run("threads of 0.2 ms", []string{"stream"}, checkTimeAddsUp, cpu.EBPF)
	for name, command := range map[string][]string{
		"threads":   {program, "stream"},
		"processes": {"sh", "-c", `echo ready; while :; do "$0" instant; done`, program},
	} {
		t.Run("short "+name+" are counted as lost", func(t *testing.T) {
			eachSource(t, func(t *testing.T, source cpu.Source) {
				toy := startToy(t, command...)
				p := startSampler(t, request{PID: toy.PID, Source: source}, true)
				toy.proceed()
				p.await("a loss", func() bool { return p.losses[collect.LostUnseen] > 20 })
			}, cpu.Perf, cpu.Stop)
		})
	}
}

func TestOnlyTheJobIsSampled(t *testing.T) {
	t.Parallel()
	program := testenv.Toys[0].Build(t)
	eachSource(t, func(t *testing.T, source cpu.Source) {
		toy := startToy(t, program)
		p := attach(t, source, toy)
		startToy(t, program)
		for _, s := range p.awaitCalls(enough(source, 400)/4, "") {
			if s.PID != toy.PID {
				t.Fatalf("sampled pid %d, and the target is %d", s.PID, toy.PID)
			}
		}
	})
}

// Hard case C19.
func TestIdleThreadsAreLeftAlone(t *testing.T) {
	t.Parallel()
	command := python(t, "cpu/sleepers.py")
	eachSource(t, func(t *testing.T, source cpu.Source) {
		toy := startToy(t, command...)
		p := attach(t, source, toy)
		busy := p.awaitCalls(20, "busy")[0].TID
		switches := func() (total int) {
			tids, _ := toy.Threads()
			for _, tid := range tids {
				if status, _ := toy.Status(tid); tid != busy {
					total += status.Number("voluntary_ctxt_switches")
				}
			}
			return total
		}
		before := switches()
		p.samples = nil
		checkWhole(t, p.awaitCalls(60, ""), "busy")
		// A few may still have been on their way to sleep.
		if woken := switches() - before; woken > 50 {
			t.Errorf("the 200 idle threads were woken %d times", woken)
		}
	})
}

// Hard case C4.
func TestSamplerInPIDNamespace(t *testing.T) {
	t.Parallel()
	testenv.Root(t)
	program := testenv.Toys[0].Build(t)
	eachSource(t, func(t *testing.T, source cpu.Source) {
		p := startSampler(t, request{Command: []string{program}, Source: source, Hz: 1999}, false)
		samples := p.awaitCalls(30, "spin")
		checkWhole(t, samples, "main;root_loop")
		// The sampler is pid 1 and its threads come next. The toy is pid 1 in a namespace of its own.
		if s := samples[0]; s.PID < 2 || s.PID > 30 || s.TID != s.PID || p.processes[s.PID].PPID != 1 {
			t.Errorf("sampled thread %d of %+v", s.TID, p.processes[s.PID])
		}
	})
}

// With too few descriptors for an event on each thread and CPU, only busy threads get one.
func TestPerfOnMoreThreadsThanDescriptors(t *testing.T) {
	t.Parallel()
	need(t, cpu.Perf)
	toy := startToy(t, awkward(t), "idle-threads")
	p := startSampler(t, request{PID: toy.PID, Source: cpu.Perf, Hz: 1999, Descriptors: 64}, true)
	toy.proceed()
	checkWhole(t, p.awaitCalls(300, "burn"), "new_work")
	checkTimeAddsUp(t, toy, p)
}

// Hard case C17.
// It is not parallel, because a user's perf buffers share one allowance.
func TestLockedMemoryLimit(t *testing.T) {
	need(t, cpu.Perf)
	toy := startToy(t, testenv.Toys[0].Build(t))
	limited := request{PID: toy.PID, Source: cpu.Perf, Hz: 499, LockedBytes: 64 << 10}
	p := startSampler(t, limited, true)
	checkWhole(t, p.awaitCalls(50, ""), "main;root_loop")

	limited.LockedBytes, limited.Hz = 1, 1
	for range 20 {
		p = startSampler(t, limited, true)
		p.await("a status", func() bool { return p.statuses["python"].Name != "" })
		if p.statuses["cpu"].Name == "" {
			if err := p.finish(); !strings.Contains(err, "locked memory") || !strings.Contains(err, "ulimit -l") {
				t.Errorf("with the allowance used up, the error is %q", err)
			}
			return
		}
	}
	t.Skip("needs a kernel that limits locked memory")
}

func TestChoosesTheBestSource(t *testing.T) {
	t.Parallel()
	need(t, cpu.EBPF)
	need(t, cpu.Perf)
	program := testenv.Toys[0].Build(t)
	sandbox := []uint32{unix.SYS_BPF, unix.SYS_PERF_EVENT_OPEN}
	for _, c := range []struct {
		name          string
		unprivileged  bool
		forbid        []uint32
		detail, cause string
	}{
		{"root", false, nil, "99 Hz, eBPF", ""},
		{"root without eBPF", false, sandbox[:1], "99 Hz, perf", ""},
		{"owner", true, nil, "99 Hz, perf", ""},
		{"sandbox", true, sandbox, "99 Hz, stopping threads", "seccomp"},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			p := startSampler(t, request{PID: startToy(t, program).PID, Forbid: c.forbid}, c.unprivileged)
			checkWhole(t, p.awaitCalls(5, ""), "main;root_loop")
			if status := p.statuses["cpu"]; !strings.HasPrefix(status.Detail, c.detail) || !strings.Contains(status.Cause, c.cause) {
				t.Errorf("the status is %+v", status)
			}
			if state := p.statuses["python"].State; state != recorder.ProbeWaiting {
				t.Errorf("with no Python in the job, that probe is %q", state)
			}
			if err := p.finish(); err != "" {
				t.Errorf("Run returned %s", err)
			}
		})
	}
}

func TestStopKeepsToTheBudget(t *testing.T) {
	t.Parallel()
	need(t, cpu.Stop)
	toy := startToy(t, testenv.Toys[0].Build(t))
	// No stop is as short as the 1 µs that this rate and budget would allow.
	p := startSampler(t, request{PID: toy.PID, Source: cpu.Stop, Hz: 1000, Budget: 0.001}, true)
	p.await("a lower rate", func() bool { return strings.Contains(p.statuses["cpu"].Cause, "budget of 0.1%") })
	if status := p.statuses["cpu"]; status.State != recorder.ProbeDegraded || strings.HasPrefix(status.Detail, "1000 Hz") {
		t.Errorf("the status is %+v", status)
	}
}

func TestFullBufferIsCounted(t *testing.T) {
	t.Parallel()
	program := awkward(t)
	eachSource(t, func(t *testing.T, source cpu.Source) {
		toy := startToy(t, program, "deep")
		p := attach(t, source, toy)
		toy.proceed()
		p.awaitCalls(20, "new_work")
		p.stall(toy, 200*time.Millisecond)
		_ = p.cmd.Process.Signal(unix.SIGCONT)
		p.await("the loss", func() bool { return p.losses[collect.LostBufferFull] > 50 })
		checkWhole(t, p.awaitCalls(len(p.samples)+20, "new_work"), "deep_work")
	}, cpu.EBPF, cpu.Perf)
}

func TestPythonOff(t *testing.T) {
	t.Parallel()
	command := python(t, "split/split.py")
	eachSource(t, func(t *testing.T, source cpu.Source) {
		p := startSampler(t, request{PID: startToy(t, command...).PID, Source: source, Hz: 1999, NoPython: true}, source != cpu.EBPF)
		p.awaitCalls(30, "Py_RunMain")
		if state := p.statuses["python"].State; state != recorder.ProbeOff || slices.ContainsFunc(p.samples, func(s sample) bool { return s.has("spin") }) {
			t.Errorf("the python probe is %q, and a stack is %s", state, p.samples[0].Stack)
		}
	})
}

// Yama's ptrace_scope 1 has this effect: perf events work, and reading the target's memory does not.
func TestPythonOutOfReach(t *testing.T) {
	t.Parallel()
	need(t, cpu.Perf)
	toy := startToy(t, python(t, "split/split.py")...)
	p := startSampler(t, request{PID: toy.PID, Hz: 1999, Forbid: []uint32{unix.SYS_PROCESS_VM_READV, unix.SYS_PTRACE}}, true)
	p.awaitCalls(30, "")
	if status := p.statuses["python"]; status.State != recorder.ProbeUnavailable || status.Cause == "" || status.Remedy == "" {
		t.Errorf("the python probe is %+v", status)
	}
	p.awaitCalls(30, "Py_BytesMain;Py_RunMain") // native stacks carry on
}

func TestRefusals(t *testing.T) {
	t.Parallel()
	testenv.Root(t)
	need(t, cpu.Stop)
	pid := startToy(t, awkward(t)).PID
	everything := []uint32{unix.SYS_BPF, unix.SYS_PERF_EVENT_OPEN, unix.SYS_PTRACE, unix.SYS_PROCESS_VM_READV}
	for _, c := range []struct {
		request request
		want    string
	}{
		{request{PID: unix.Getpid()}, "is not ours to read: permission denied. Try: sudo xtop attach"},
		{request{PID: pid, Hz: -1}, "cannot sample at -1 Hz. Give -F a rate from 1 to 10000"},
		{request{PID: pid, Source: "pmu"}, `no CPU sampling source named "pmu"`},
		{request{PID: pid, Source: cpu.EBPF}, "eBPF needs root"},
		{request{PID: pid, Forbid: everything}, "the kernel refused CPU sampling (a seccomp filter"},
	} {
		if err := startSampler(t, c.request, true).finish(); !strings.Contains(err, c.want) {
			t.Errorf("%+v gives %q, want %q", c.request, err, c.want)
		}
	}
}

func TestCheck(t *testing.T) {
	t.Parallel()
	need(t, cpu.EBPF)
	toy := startToy(t, awkward(t))
	for _, check := range slices.Concat(cpu.Check(nil), cpu.Check(toy.Process)) {
		if check.Err != nil {
			t.Errorf("as root, %s: %v", check.Source, check.Err)
		}
	}
}
