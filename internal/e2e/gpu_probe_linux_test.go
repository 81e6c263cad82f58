package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"xtop/internal/testenv"
	"xtop/internal/testenv/ptxrun"
)

func TestGPUObjectsWithoutAGPU(t *testing.T) {
	s := newShell(t)
	s.contains(s.ok("bpf", "verify", "gpu:latency"), "ok       cuda__start (kprobe)", "ok       launch (uprobe/")
	s.ok("bpf", "compile", "gpu:calls", "--target", "ptx", "-o", "calls.ptx")
	ptxrun.Assemble(t, s.read("calls.ptx"), "sm_90")

	refused, _ := testenv.BPFObject(t, "gpu_refused")
	forCPU, _ := testenv.BPFObject(t, "accepted")
	both, _ := testenv.BPFObject(t, "gpu_shared", "-DBOTH_CHANGE", "-mcpu=v3")
	pid := s.sleeper()
	s.refuses(s.command("bpf", "compile", refused, "--target", "ptx"), 1, "cuda__dawdles is refused")
	s.refuses(s.command("bpf", "compile", forCPU, "--target", "ptx"), 1, "starts with cuda__")
	s.refuses(s.command("probe", refused, pid), 1, "refused cuda__dawdles")
	s.refuses(s.command("probe", both, pid), 1, "to_cpu is changed both on the CPU and on the GPU")
	s.refuses(s.command("probe", "gpu:memroy", pid), 1, "gpu:memory")
	s.refuses(s.command("probe", "gpu:memory", "--attach", "access=ret:k", pid), 1, "does not let it run there")
	s.refuses(s.command("probe", "gpu:calls", "--in", "(", pid), 2, "--in")
	s.refuses(s.command("probe", "gpu:calls", "--grid", "1,0", pid), 2, "--grid")
	s.contains(s.expect(s.start(s.command("probe", "gpu:calls", "-d", "0.1", pid)), 1).stderr.String(), "no kernel that the GPU programs are for was launched")
}

// A gpuProbe is xtop probe on a program that checks its own results at each line.
type gpuProbe struct {
	shell
	xtop    *exec.Cmd
	program *testenv.Dialogue
	answer  string
}

func (s shell) probeGPU(program *testenv.Dialogue, answer string, args ...string) gpuProbe {
	s.Helper()
	p := gpuProbe{s, s.command(slices.Concat([]string{"probe", "--json"}, args, []string{fmt.Sprint(program.PID)})...), program, answer}
	stdout, errOut := os.Create(s.path("stdout"))
	stderr, err := os.Create(s.path("stderr"))
	if p.xtop.Stdout, p.xtop.Stderr = stdout, stderr; err != nil || errOut != nil || p.xtop.Start() != nil {
		s.Fatal("cannot start xtop", errOut, err)
	}
	s.Cleanup(func() {
		_, _ = stdout.Close(), stderr.Close()
		s.Logf("%v:\n%s%.3000s", args, s.read("stderr"), s.read("stdout"))
	})
	return p
}

func (p gpuProbe) round() { p.program.Expect(p, "go", p.answer) }

// until keeps the program busy until xtop has spoken of so many kernels, and for one more round.
func (p gpuProbe) until(kernels int) gpuProbe {
	p.Helper()
	testenv.Eventually(p, "the kernels to be probed", func() bool {
		p.round()
		said := p.read("stderr")
		return strings.Count(said, " is probed")+strings.Count(said, " is left alone")+strings.Count(said, " has run as") >= kernels
	})
	p.round()
	return p
}

type gpuMaps map[string][]struct{ Key, Value json.RawMessage }

func (p gpuProbe) end() gpuMaps {
	p.Helper()
	if _ = p.xtop.Process.Signal(syscall.SIGINT); p.xtop.Wait() != nil {
		p.Fatalf("xtop failed: %s", p.read("stderr"))
	}
	p.round()
	lines := strings.Split(strings.TrimSpace(p.read("stdout")), "\n")
	var last struct{ Maps gpuMaps }
	p.decode(lines[len(lines)-1], &last)
	return last.Maps
}

// entry decodes the value of the first key that has all the words.
func (p gpuProbe) entry(maps gpuMaps, name string, into any, words ...string) {
	p.Helper()
	for _, entry := range maps[name] {
		matches := true
		for _, word := range words {
			matches = matches && strings.Contains(string(entry.Key), word)
		}
		if matches {
			p.decode(string(entry.Value), into)
			return
		}
	}
	p.Fatalf("%s has no key with %q", name, words)
}

type accessPattern struct{ Coalesced, Strided, Scattered, Stride int }

func (p gpuProbe) expectStrided(maps gpuMaps, kernel string, stride int) {
	p.Helper()
	var load, store accessPattern
	p.entry(maps, "accesses", &load, kernel, " ld.")
	p.entry(maps, "accesses", &store, kernel, " st.")
	if load != (accessPattern{Strided: max(load.Strided, 1), Stride: stride}) || store != (accessPattern{Coalesced: load.Strided}) {
		p.Errorf("%s loads %+v and stores %+v", kernel, load, store)
	}
}

// otherProcessesTurns is how long a launch may wait while the other tests have the GPU.
const otherProcessesTurns = 20 * time.Millisecond

var probesOfNvccKernels = map[string]func(s shell, probe func(...string) gpuProbe){
	"memory": func(s shell, probe func(...string) gpuProbe) {
		p := probe("gpu:memory").until(5)
		if p.expectStrided(p.end(), "strided", 128); strings.Count(s.read("stderr"), "through its PTX") != 5 {
			s.Error("not every kernel was probed")
		}
	},
	"calls": func(s shell, probe func(...string) gpuProbe) {
		var calls struct{ Launches, Blocks, Warps int }
		p := probe("gpu:calls").until(5)
		if p.entry(p.end(), "calls", &calls, "tally"); calls.Launches < 20 || calls.Blocks != 65*calls.Launches || calls.Warps != 8*calls.Blocks {
			s.Errorf("got %+v", calls)
		}
	},
	"hot": func(s shell, probe func(...string) gpuProbe) {
		if hot := probe("gpu:hot", "--in", "gather").until(1).end()["hot_lines"]; len(hot) < 1 || len(hot) > 3 {
			s.Errorf("got %s, want one line, and perhaps those that share its cell", hot)
		}
	},
	"exits": func(s shell, probe func(...string) gpuProbe) {
		probe("gpu:exits", "--in", "tally").until(1).end()
		s.contains(s.read("stdout"), `"lanes":2863311530`, `"lanes":1431655765`)
	},
	"work": func(s shell, probe func(...string) gpuProbe) {
		var threads []struct {
			Busy int `json:"busy_ns"`
		}
		p := probe("gpu:work", "--in", "tally", "--gpu-threads", "2").until(1)
		if p.entry(p.end(), "threads", &threads); len(threads) != 2 || threads[0].Busy <= threads[1].Busy || threads[1].Busy == 0 {
			s.Errorf("got %+v, and odd threads leave first", threads)
		}
	},
	"far": func(s shell, probe func(...string) gpuProbe) {
		var halves map[string]map[string]int
		p := probe("gpu:far", "--in", "strided", "--set", "extra_ns=5000").until(1)
		p.entry(p.end(), "kernels", &halves, "strided")
		if added := halves["far"]["mean_warp_ns"] - halves["near"]["mean_warp_ns"]; added < 4000 || added > 6000 {
			s.Errorf("got %v", halves)
		}
	},
	"latency": func(s shell, probe func(...string) gpuProbe) {
		var latency map[string]time.Duration
		p := probe("gpu:latency").until(5)
		if p.entry(p.end(), "latencies", &latency, "gather"); latency["launches"] < 10 || latency["least_ns"] < time.Microsecond || latency["least_ns"] > otherProcessesTurns {
			s.Errorf("got %v", latency)
		}
	},
	"bpftime": func(s shell, probe func(...string) gpuProbe) {
		object, _ := testenv.BPFObject(s, "bpftime")
		var entries, exits int
		p := probe(object, "--in", "^$", "--grid", "2,3", "--block", "5").until(3)
		maps := p.end()
		p.entry(maps, "calls", &entries, "1")
		if p.entry(maps, "calls", &exits, "2"); exits == 0 || exits%(64*256) != 0 || (entries-exits)%(65*256) != 0 {
			s.Errorf("%d entries and %d exits", entries, exits)
		}
		if out := s.read("stdout"); strings.Count(out, `"map":"places"`) != 30 || !strings.Contains(out, "grid of 2: 100%d plain") {
			s.Error("the program that is a kernel of its own did not run in 30 threads")
		}
	},
	"sites and a swap": func(s shell, probe func(...string) gpuProbe) {
		const later = 1 << 32
		object, _ := testenv.BPFObject(s, "gpu_sites")
		changed, _ := testenv.BPFObject(s, "gpu_sites", fmt.Sprintf("-DSTEP=%d", later))
		p := probe(object).until(2)
		if err := os.Rename(changed, object); err != nil {
			s.Fatal(err)
		}
		var all struct{ Threads map[string]int }
		p.until(4).entry(p.end(), ".bss", &all)
		n, stubbed := all.Threads["entries"]/(65*256), all.Threads["stubbed_exits"]/32
		want := map[string]int{
			"entries": 65 * 256 * n, "exits": 65 * 256 * n, "barriers": 65 * (256 + 128) * n, "atomics": 65 * 128 * n, "shared_loads": 65 * 128 * n,
			"global_loads": (64*256 + 65*128) * n, "stubs": 5 * stubbed, "stubbed_exits": 32 * stubbed,
		}
		if fmt.Sprint(all.Threads) != fmt.Sprint(want) || n/later < 20 || n%later < 20 {
			s.Errorf("got %v, want %v, from both versions", all.Threads, want)
		}
	},
	"shared maps": func(s shell, probe func(...string) gpuProbe) {
		object, _ := testenv.BPFObject(s, "gpu_shared", "-mcpu=v3")
		p := probe(object).until(1)
		for start := time.Now(); time.Since(start) < 2500*time.Millisecond; { // the clocks drift meanwhile
			p.round()
		}
		var gpu, cpu map[string]int
		maps := p.end()
		p.entry(maps, "on_gpu", &gpu)
		if p.entry(maps, "on_cpu", &cpu); gpu["message"] != 42 || cpu["answer"] != 43 || gpu["least_delay_ns"] < 1000 || gpu["least_delay_ns"] > int(otherProcessesTurns) {
			s.Errorf("the GPU saw %v and the CPU %v", gpu, cpu)
		}
	},
	"killed": func(_ shell, probe func(...string) gpuProbe) {
		p := probe("gpu:memory").until(5)
		_, _ = p.xtop.Process.Kill(), p.xtop.Wait()
		for start := time.Now(); time.Since(start) < 3*time.Second; { // past the end of its lease
			p.round()
		}
		p = probe("gpu:memory").until(5)
		p.expectStrided(p.end(), "strided", 128)
	},
}

func TestProbesInNvccKernels(t *testing.T) {
	testenv.GPU(t)
	built := testenv.Compile(t, "nvcc", "gpu/memory.cu", fmt.Sprint("-arch=sm_", ptxrun.OpenGPU(t).SM()))
	t.Parallel()
	check := func(name, program string, test func(shell, func(...string) gpuProbe)) {
		t.Run(name, func(t *testing.T) {
			s, running := newShell(t), testenv.Converse(t, exec.Command(program))
			test(s, func(args ...string) gpuProbe { return s.probeGPU(running, "cudaSuccess", args...) })
		})
	}
	for name, test := range probesOfNvccKernels {
		check(name, built, test)
	}
	check("compiled by the driver", testenv.Compile(t, "nvcc", "gpu/memory.cu"), probesOfNvccKernels["memory"])
}

func TestProbesInTritonAndNVRTCKernels(t *testing.T) {
	testenv.GPU(t)
	s := newShell(t)
	python := testenv.Tool(t, "python3")
	if exec.Command(python, "-c", "import importlib.util as u; assert u.find_spec('torch') and u.find_spec('triton')").Run() != nil {
		t.Skip("needs a GPU with PyTorch and Triton")
	}
	cmd := exec.Command(python, testenv.Path(t, "testdata/gpu/compiled.py"))
	cmd.Env = append(os.Environ(), "TRITON_CACHE_DIR="+s.dir)
	job := testenv.Converse(t, cmd)
	p := s.probeGPU(job, "same", "gpu:memory").until(4)
	maps := p.end()
	s.contains(s.read("stderr"), "softmax is probed through its PTX", "matmul is probed through its PTX", "its PTX is not in the process")
	p.expectStrided(maps, "columns", 1024)

	var calls struct{ Launches int }
	p = s.probeGPU(job, "same", "gpu:calls").until(4)
	if p.entry(p.end(), "calls", &calls, "softmax_warp"); calls.Launches < 20 {
		t.Errorf("PyTorch's own kernel ran %d times", calls.Launches)
	}
}
