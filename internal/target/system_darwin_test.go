package target

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"xtop/internal/testenv"
)

func startToy(t *testing.T) (p *Process, path string) {
	t.Helper()
	path = testenv.Compile(t, "cc", "split/split.c", "-O2")
	p, err := Open(testenv.Start(t, exec.Command(path, "an argument")).PID)
	if err != nil {
		t.Fatal(err)
	}
	return p, path
}

func awaitCPU(t *testing.T, p *Process) {
	t.Helper()
	before, _ := p.Totals()
	testenv.Eventually(t, "the toy to run", func() bool {
		now, _ := p.Totals()
		return now.CPU > before.CPU+100*time.Millisecond
	})
}

func TestLibproc(t *testing.T) {
	p, path := startToy(t)
	awaitCPU(t, p)
	info, err := p.Info()
	if err != nil || info.Name != "split" || info.PPID != os.Getpid() || info.UID != os.Getuid() || !slices.Equal(info.Command, []string{path, "an argument"}) {
		t.Errorf("got %+v, %v", info, err)
	}
	if pids, _ := All(); !slices.Contains(pids, p.PID) || !strings.HasSuffix(p.Executable(), path) {
		t.Errorf("%s is not among %v", p.Executable(), pids)
	}
	tids, err := p.Threads()
	if err != nil || len(tids) != 1 {
		t.Fatalf("threads: %v, %v", tids, err)
	}
	// One time is counted in nanoseconds and the other in ticks.
	thread, _ := p.Stat(tids[0])
	if total, _ := p.Totals(); thread.State != 'R' || total.CPU < thread.CPU/2 || total.CPU > 2*time.Since(p.Started()) || total.RSS == 0 {
		t.Errorf("the thread has %+v, and the process %+v", thread, total)
	}
}

func TestSystemLibrariesComeFromTheSharedCache(t *testing.T) {
	testenv.Root(t)
	p, _ := startToy(t)
	mappings, err := p.Mappings()
	i := slices.IndexFunc(mappings, func(m Mapping) bool { return m.Path == "/usr/lib/system/libsystem_c.dylib" })
	if i < 0 {
		t.Fatalf("got %+v, %v", mappings, err)
	}
	f, lasting, err := OpenMachO(p, mappings[i])
	if err != nil || !lasting {
		t.Fatalf("lasting: %v, error: %v", lasting, err)
	}
	puts, ok := f.LookupDynamic("puts")
	inFile, inMemory := make([]byte, 16), make([]byte, 16)
	bias, _ := f.Bias(mappings[i].Start, 0)
	_, _ = f.ReadMemory(inFile, puts.Addr)
	if _, err := p.ReadMemory(inMemory, puts.Addr+bias); !ok || err != nil || !bytes.Equal(inFile, inMemory) {
		t.Errorf("puts at %#x is %x in the cache, and %x in memory: %v", puts.Addr, inFile, inMemory, err)
	}
}

func TestDeathInAStopResumesTheTarget(t *testing.T) {
	const variable = "XTOP_TEST_SUSPEND"
	if pid, err := strconv.Atoi(os.Getenv(variable)); err == nil {
		p, _ := Open(pid)
		tids, _ := p.Threads()
		t.Fatal(p.Stop(tids[0], func(*Stopped) error {
			_, _ = os.Stdout.WriteString("ready\n")
			time.Sleep(time.Hour)
			return nil
		}))
	}
	testenv.Root(t)
	p, _ := startToy(t)
	stopper := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	stopper.Env = append(os.Environ(), variable+"="+strconv.Itoa(p.PID))
	testenv.Start(t, stopper)
	if stat, _ := p.Totals(); stat.State == 'R' {
		t.Error("the target runs during the stop")
	}
	if err := stopper.Process.Kill(); err != nil {
		t.Fatal(err)
	}
	awaitCPU(t, p)
}

func TestHardenedProgramKeepsItsMeters(t *testing.T) {
	if status, _ := exec.Command("csrutil", "status").Output(); !bytes.Contains(status, []byte("status: enabled")) {
		t.Skip("needs macOS with System Integrity Protection")
	}
	path := testenv.Compile(t, "cc", "split/split.c", "-O2")
	if out, err := exec.Command("codesign", "--force", "--sign", "-", "--options", "runtime", path).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	p, err := Open(testenv.Start(t, exec.Command(path)).PID)
	if err != nil {
		t.Fatal(err)
	}
	if err := p.CanStop(); !errors.Is(err, fs.ErrPermission) || !strings.Contains(err.Error(), "hardened runtime") {
		t.Errorf("got %v", err)
	}
	awaitCPU(t, p)
}
