package memory

import (
	"context"
	"fmt"
	"io"
	"math"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"xtop/internal/stacks"
	"xtop/internal/target"
	"xtop/internal/testenv"
	"xtop/recorder"
)

const mib = 1 << 20

// A trial is the probe at work on a program that plays scenes.
type trial struct {
	*testing.T
	*testenv.Program
	input  io.Writer
	events testenv.Events
	stop   func()
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func startTrial(t *testing.T, cmd *exec.Cmd, budget float64) *trial {
	t.Helper()
	input, err := cmd.StdinPipe()
	must(t, err)
	tr := &trial{T: t, Program: testenv.Start(t, cmd), input: input}
	job, err := target.NewJob(tr.PID)
	must(t, err)
	resolver := stacks.NewResolver()
	t.Cleanup(resolver.Close)
	ctx, cancel := context.WithCancel(t.Context())
	started, ended := make(chan struct{}), make(chan error, 1)
	go func() {
		ended <- Run(ctx, Config{Job: job, Stacks: resolver, Sink: &tr.events, Budget: budget, Started: func() { close(started) }, credit: 20 * time.Millisecond})
	}()
	select {
	case <-started:
	case err := <-ended:
		t.Fatal(err)
	}
	tr.stop = sync.OnceFunc(func() {
		cancel()
		must(t, <-ended)
	})
	t.Cleanup(tr.stop)
	return tr
}

func (tr *trial) send(scene string) {
	tr.Helper()
	_, err := fmt.Fprintln(tr.input, scene)
	must(tr.T, err)
}

func (tr *trial) play(scene string) {
	tr.Helper()
	tr.send(scene)
	tr.Line(tr)
}

func (tr *trial) status() recorder.ProbeStatus {
	statuses := testenv.EventsOf[*recorder.ProbeStatus](&tr.events)
	return *statuses[len(statuses)-1]
}

// bytes adds up the amounts of a kind whose whole stacks match.
func (tr *trial) bytes(kind recorder.AmountKind, pattern string) (sum int64) {
	re := regexp.MustCompile(pattern)
	for _, a := range testenv.EventsOf[*recorder.Amount](&tr.events) {
		if a.Kind == kind && a.Stack.Cut == recorder.Complete && a.PID == tr.PID && re.MatchString(strings.Join(testenv.Names(a.Stack), ";")) {
			sum += a.Value
		}
	}
	return sum
}

// expect allows for the few small blocks that the C++ library adds.
func (tr *trial) expect(h heap, pattern string, allocated, live int64) {
	tr.Helper()
	got := tr.bytes(allocatedKinds[h], pattern)
	left := got - tr.bytes(freedKinds[h], pattern)
	if slack := 8 * int64(finestSteps[h]); got < allocated || got > allocated+slack || left < live || left > live+slack {
		tr.Errorf("%s allocated %d and left %d, want %d and %d", pattern, got, left, allocated, live)
	}
}

func scenes(t *testing.T, flags ...string) *exec.Cmd {
	t.Helper()
	return exec.Command(testenv.Compile(t, "g++", "memory/allocate.cc", append([]string{"-O2", "-fomit-frame-pointer", "-pthread", "-w"}, flags...)...))
}

func TestEveryWayToAllocate(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"glibc", "static", "jemalloc"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cmd := scenes(t, map[string][]string{"static": {"-static"}}[name]...)
			if name == "jemalloc" {
				const library = "/usr/lib/x86_64-linux-gnu/libjemalloc.so.2"
				if _, err := os.Stat(library); err != nil {
					t.Skip("needs jemalloc")
				}
				cmd.Env = append(os.Environ(), "LD_PRELOAD="+library)
			}
			tr := startTrial(t, cmd, 0)
			tr.play("kinds")
			tr.stop()
			for i, function := range []string{
				"malloc", "calloc", "realloc", "posix_memalign", "aligned_alloc", "valloc", "new", "nothrow_new", "aligned_new",
			} {
				allocated, live := int64(i+1)*mib, int64(i+1)*mib
				if function == "realloc" {
					allocated += mib
				}
				tr.expect(host, `^_start;.*;main;(.*;)?by_`+function+`;`, allocated, live)
			}
			tr.expect(host, `;given_back;`, 16*mib, 0)
			tr.expect(host, `;refused`, 0, 0)
			if status, losses := tr.status(), testenv.EventsOf[*recorder.Loss](&tr.events); status.State != recorder.ProbeOK || len(losses) > 0 {
				t.Errorf("the status is %+v, with the losses %v", status, losses)
			}
			tr.play("kinds") // without the hooks
		})
	}
}

func TestAnAllocatorInAProgramThatStartsLater(t *testing.T) {
	t.Parallel()
	tr := startTrial(t, exec.Command("sh", "-c", `echo ready; read go; exec "$0"`, scenes(t, "-static").Path), 0)
	tr.play("go")
	testenv.Eventually(t, "its allocations", func() bool {
		tr.play("one")
		return tr.bytes(recorder.AmountAllocated, `;by_malloc;malloc$`) > 0
	})
}

func (tr *trial) checkQuarters() (total int64) {
	tr.Helper()
	large, small := tr.bytes(recorder.AmountAllocated, ";three_quarters;malloc$"), tr.bytes(recorder.AmountAllocated, ";one_quarter;malloc$")
	if share := float64(large) / float64(large+small); !(math.Abs(share-0.75) < 0.05) {
		tr.Errorf("%d and %d bytes are not 3 to 1", large, small)
	}
	return large + small
}

func TestSmallBlocksAreSampledByTheirBytes(t *testing.T) {
	t.Parallel()
	tr := startTrial(t, scenes(t), 0)
	tr.play("churn")
	tr.stop()
	const made = 500_000 * 128
	total := tr.checkQuarters()
	if samples := len(testenv.EventsOf[*recorder.Amount](&tr.events)) / 2; math.Abs(float64(total)/made-1) > 0.1 || samples > 20_000 {
		t.Errorf("%d samples stand for %d bytes, want %d", samples, total, made)
	}
	if freed := tr.bytes(recorder.AmountFreed, "_quarters?;malloc$"); freed != total {
		t.Errorf("%d of %d bytes were freed", freed, total)
	}
}

func TestAStormIsHookedInWindows(t *testing.T) {
	t.Parallel()
	tr := startTrial(t, scenes(t), 0.03)
	tr.play("kinds")
	tr.send("storm")
	testenv.Eventually(t, "windows", func() bool { return strings.Contains(tr.status().Cause, "live host memory stays") })
	since := tr.status().Time
	testenv.Eventually(t, "samples from a window", func() bool {
		return slices.ContainsFunc(testenv.EventsOf[*recorder.Amount](&tr.events), func(a *recorder.Amount) bool { return a.Time > since })
	})
	tr.stop()
	tr.play("stop")
	total := tr.bytes(recorder.AmountAllocated, "_quarters?;malloc$")
	if left := total - tr.bytes(recorder.AmountFreed, "_quarters?;malloc$"); total == 0 || left > total/50 || !strings.Contains(tr.status().Remedy, "--budget") {
		t.Errorf("%d of %d bytes are live, and the status is %+v", left, total, tr.status())
	}
	tr.expect(host, `;by_malloc;`, mib, mib)
}

func TestPythonStacks(t *testing.T) {
	t.Parallel()
	pythons := testenv.Pythons(t)
	tr := startTrial(t, exec.Command(pythons[len(pythons)-1], "-S", testenv.Path(t, "testdata/memory/cache.py")), 0)
	tr.play("")
	tr.stop()
	tr.expect(host, `^_start;.*;<module>;(.*;)?remember;`, 3*mib, 3*mib)
	tr.expect(host, `^_start;.*;<module>;(.*;)?scratch;`, 5*mib, 0)
}

func TestDeviceMemory(t *testing.T) {
	t.Parallel()
	testenv.OnEachDriver(t, func(t *testing.T, driver testenv.Driver) {
		cmd := scenes(t)
		if driver.Fake {
			cmd.Env = append(os.Environ(), "LD_LIBRARY_PATH="+driver.Dir)
		}
		tr := startTrial(t, cmd, 0)
		tr.play("cuda")
		testenv.Eventually(t, "hooks in the driver", func() bool { return tr.status().Detail == recorder.WithDeviceMemory })
		tr.play("device")
		tr.stop()
		tr.expect(device, `^_start;.*;on_device;(.*;)?cuMemAlloc$`, 3*mib+1000, 3*mib)
	})
}
