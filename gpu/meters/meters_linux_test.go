//go:build cgo || embedhelper

package meters

import (
	"context"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"xtop/gpu/meters/internal/drm/drmtest"
	"xtop/internal/fault"
	"xtop/internal/target"
	"xtop/internal/testenv"
	"xtop/recorder"
)

const (
	gpu0 = "GPU-00010203-0405-0607-0809-0a0b0c0d0e0f"
	gpu2 = "GPU-02010203-0405-0607-0809-0a0b0c0d0e0f"
	// noPID is above any pid_max: a host's pid as seen from a container.
	noPID = 5_000_000
)

func TestMain(m *testing.M) {
	RunIfHelper()
	os.Exit(m.Run())
}

// A fakeDriver is testdata/fakegpu/nvml.c on the helper's library path.
type fakeDriver struct {
	t   *testing.T
	dir string
}

func newDriver(t *testing.T, flags ...string) fakeDriver {
	built := testenv.Compile(t, "gcc", "fakegpu/nvml.c", append(flags, "-shared", "-fPIC")...)
	d := fakeDriver{t, filepath.Dir(built)}
	for _, name := range []string{"libnvidia-ml.so.1", "libcuda.so.1"} { // of libcuda only the name matters
		if err := os.Link(built, filepath.Join(d.dir, name)); err != nil {
			t.Fatal(err)
		}
	}
	t.Setenv("LD_LIBRARY_PATH", d.dir)
	t.Setenv("FAKE_NVML_SCRIPT", filepath.Join(d.dir, "script"))
	return d
}

// script replaces the settings, given without their FAKE_NVML_ prefix and apart by spaces.
func (d fakeDriver) script(format string, args ...any) {
	text := "FAKE_NVML_" + strings.ReplaceAll(fmt.Sprintf(format, args...), " ", "\nFAKE_NVML_")
	path := filepath.Join(d.dir, "script")
	if err := os.WriteFile(path+".new", []byte(text), 0o644); err != nil {
		d.t.Fatal(err)
	}
	if err := os.Rename(path+".new", path); err != nil {
		d.t.Fatal(err)
	}
}

func idle() *exec.Cmd { return exec.Command("sh", "-c", "echo ready; sleep 600; exit") }

// cudaProcess returns an idle program that maps a libcuda.
func (d fakeDriver) cudaProcess() *exec.Cmd {
	cmd := idle()
	cmd.Env = append(os.Environ(), "LD_PRELOAD="+filepath.Join(d.dir, "libcuda.so.1"))
	return cmd
}

type watcher struct {
	t *testing.T
	testenv.Events
}

func watch(t *testing.T, pid int, patience time.Duration) *watcher {
	return watchBelow(t, t.TempDir(), pid, patience)
}

func watchBelow(t *testing.T, root string, pid int, patience time.Duration) *watcher {
	job, err := target.NewJob(pid)
	if err != nil {
		t.Fatal(err)
	}
	w := &watcher{t: t}
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error)
	go func() {
		done <- run(ctx, Config{job, &w.Events, root}, timing{40 * time.Millisecond, patience, patience, time.Second})
	}()
	t.Cleanup(func() {
		cancel()
		if err := <-done; err != nil {
			t.Errorf("Run: %v", err)
		}
	})
	return w
}

func (w *watcher) count(gpu string, metric recorder.Metric) (n int) {
	for _, r := range testenv.EventsOf[*recorder.Reading](&w.Events) {
		if r.GPU == gpu && r.Metric == metric && r.PID == 0 {
			n++
		}
	}
	return n
}

// await waits for two more readings of a metric, so that one round has been emitted whole.
func (w *watcher) await(gpu string, metric recorder.Metric) {
	w.t.Helper()
	before := w.count(gpu, metric)
	testenv.Eventually(w.t, string(metric), func() bool { return w.count(gpu, metric) >= before+2 })
}

func (w *watcher) awaitStatus(state recorder.ProbeState, cause string) {
	w.t.Helper()
	testenv.Eventually(w.t, fmt.Sprint("status ", state, " ", cause), func() bool {
		all := testenv.EventsOf[*recorder.ProbeStatus](&w.Events)
		return len(all) > 0 && all[len(all)-1].State == state && strings.Contains(all[len(all)-1].Cause, cause)
	})
}

type metrics map[recorder.Metric]int64

func (w *watcher) latest(gpu string, pid int) metrics {
	values := metrics{}
	for _, r := range testenv.EventsOf[*recorder.Reading](&w.Events) {
		if r.GPU == gpu && r.PID == pid {
			values[r.Metric] = r.Value
		}
	}
	return values
}

func (w *watcher) gpus() (indexes []int) {
	for _, g := range testenv.EventsOf[*recorder.GPU](&w.Events) {
		indexes = append(indexes, g.Index)
	}
	return indexes
}

func (w *watcher) notices() (texts []string) {
	for _, n := range testenv.EventsOf[*recorder.Notice](&w.Events) {
		texts = append(texts, n.Text)
	}
	return texts
}

func expect[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s:\n got %v\nwant %v", what, got, want)
	}
}

var allMetrics = metrics{
	recorder.GPUBusy: 71, recorder.GPUMemoryUsed: 61 << 30, recorder.GPUMemoryTotal: 80 << 30,
	recorder.GPUPower: 412000, recorder.GPUPowerLimit: 700000, recorder.GPUTemperature: 64,
	recorder.GPUClock: 1980, recorder.GPUClockLimit: 1980, recorder.GPUClockReasons: 4,
	recorder.GPUPCIeTx: 120 << 20, recorder.GPUPCIeRx: 950 << 20, recorder.GPUNVLinkTx: 2000 << 20, recorder.GPUNVLinkRx: 3000 << 20,
	recorder.GPUECCCorrected: 3, recorder.GPUECCFailed: 1, recorder.GPUXidErrors: 0,
	recorder.GPUSMActive: 58, recorder.GPUSMOccupancy: 27, recorder.GPUTensorActive: 41, recorder.GPUDRAMActive: 35,
}

func allBut(missing ...recorder.Metric) metrics {
	m := maps.Clone(allMetrics)
	maps.DeleteFunc(m, func(metric recorder.Metric, _ int64) bool { return slices.Contains(missing, metric) })
	return m
}

func TestReadsEveryMetric(t *testing.T) {
	d := newDriver(t)
	pid, other := testenv.Start(t, d.cudaProcess()).PID, testenv.Start(t, d.cudaProcess()).PID
	d.script("PROCS=0:%d:512:20,0:%d:2048:45", other, pid)
	w := watch(t, pid, time.Minute)
	w.await(gpu0, recorder.GPUSMActive)
	expect(t, "GPU", w.latest(gpu0, 0), allMetrics)
	expect(t, "the job's process", w.latest(gpu0, pid), metrics{recorder.GPUBusy: 45, recorder.GPUMemoryUsed: 2 << 30})
	expect(t, "another job's process", w.latest(gpu0, other), metrics{})
	expect(t, "name", testenv.EventsOf[*recorder.GPU](&w.Events)[0].Name, "Fake H100")
	expect(t, "statuses", len(testenv.EventsOf[*recorder.ProbeStatus](&w.Events)), 1)
	w.awaitStatus(recorder.ProbeOK, "")

	d.script("PROCS=0:%d:2048:0 XIDS=31,31,999", pid)
	w.await(gpu0, recorder.GPUSMActive)
	expect(t, "an idle process", w.latest(gpu0, pid), metrics{recorder.GPUBusy: 0, recorder.GPUMemoryUsed: 2 << 30})
	expect(t, "Xid count", w.latest(gpu0, 0)[recorder.GPUXidErrors], 3)
	expect(t, "notices", w.notices(), []string{"GPU0: Xid 31 (a kernel used a bad address)", "GPU0: Xid 999"})
}

func TestOldDriverLacksFunctions(t *testing.T) {
	d := newDriver(t, "-DOLD_DRIVER")
	pid := testenv.Start(t, d.cudaProcess()).PID
	d.script("DRIVER=470.256.02 PROCS=0:%d:100:10", pid)
	w := watch(t, pid, time.Minute)
	w.await(gpu0, recorder.GPUNVLinkRx)
	got := w.latest(gpu0, 0)
	if rate := got[recorder.GPUNVLinkTx]; rate <= 0 || rate >= got[recorder.GPUNVLinkRx] {
		t.Errorf("NVLink sent %d and received %d bytes a second, want 1 to 4", rate, got[recorder.GPUNVLinkRx])
	}
	want := allBut(recorder.GPUSMActive, recorder.GPUSMOccupancy, recorder.GPUTensorActive, recorder.GPUDRAMActive)
	want[recorder.GPUMemoryUsed], want[recorder.GPUPCIeTx], want[recorder.GPUPCIeRx] = 62<<30, 1000<<10, 2000<<10
	want[recorder.GPUNVLinkTx], want[recorder.GPUNVLinkRx] = got[recorder.GPUNVLinkTx], got[recorder.GPUNVLinkRx]
	expect(t, "GPU", got, want)
	expect(t, "process", w.latest(gpu0, pid), metrics{recorder.GPUBusy: 10, recorder.GPUMemoryUsed: 100 << 20})
}

func TestEachFieldFailsAlone(t *testing.T) {
	d := newDriver(t)
	pid := testenv.Start(t, d.cudaProcess()).PID
	d.script("PROCS=0:%d:-1:10 FAIL=nvmlDeviceGetMemoryInfo=3,nvmlDeviceGetMemoryInfo_v2=3,"+
		"nvmlDeviceGetPowerUsage=999,nvmlDeviceGetTotalEccErrors=4,nvmlDeviceRegisterEvents=3", pid)
	w := watch(t, pid, time.Minute)
	w.await(gpu0, recorder.GPUSMActive)
	expect(t, "GPU", w.latest(gpu0, 0), allBut(recorder.GPUMemoryUsed, recorder.GPUMemoryTotal, recorder.GPUPower,
		recorder.GPUECCCorrected, recorder.GPUECCFailed, recorder.GPUXidErrors))
	expect(t, "process", w.latest(gpu0, pid), metrics{recorder.GPUBusy: 10})

	d.script("FAIL=")
	w.await(gpu0, recorder.GPUPower) // a passing error is not held against a field
}

func TestFollowsTheJobAndSurvivesALostGPU(t *testing.T) {
	d := newDriver(t)
	pid, other := testenv.Start(t, d.cudaProcess()).PID, testenv.Start(t, d.cudaProcess()).PID
	d.script("GPUS=4 PROCS=1:%d:1:1", other)
	w := watch(t, pid, time.Minute)
	w.awaitStatus(recorder.ProbeWaiting, "none of the 4 GPUs")

	d.script("GPUS=4 PROCS=1:%d:1:1,2:%d:1:1", other, pid)
	w.await(gpu2, recorder.GPUBusy)
	d.script("GPUS=4 PROCS=0:%d:1:1", pid)
	w.await(gpu0, recorder.GPUBusy)
	expect(t, "GPUs", w.gpus(), []int{2, 0})

	d.script("GPUS=4 FAIL=gpu2=15")
	w.awaitStatus(recorder.ProbeDegraded, "lost GPU2")
	before := w.count(gpu2, recorder.GPUBusy)
	w.await(gpu0, recorder.GPUBusy)
	expect(t, "readings of the lost GPU", w.count(gpu2, recorder.GPUBusy), before)
	expect(t, "notices", w.notices(), []string{"GPU2: lost by the driver"})
}

func TestMIG(t *testing.T) {
	const second = "MIG-00010203-0405-0607-0809-0a0b0c0d0e11"
	d := newDriver(t)
	pid := testenv.Start(t, d.cudaProcess()).PID
	d.script("MIG=1 PROCS=0:%d:64:50", pid)
	w := watch(t, pid, time.Minute)
	w.await(second, recorder.GPUSMActive)
	want := allBut()
	want[recorder.GPUBusy], want[recorder.GPUMemoryUsed], want[recorder.GPUMemoryTotal] = 70, 10<<30, 40<<30
	expect(t, "instance", w.latest(second, 0), want)
	expect(t, "process", w.latest(second, pid), metrics{recorder.GPUMemoryUsed: 64 << 20})
	expect(t, "GPUs", w.gpus(), []int{0})
}

func TestPIDsOfOtherNamespaces(t *testing.T) {
	t.Run("listed by the container's pid, busy under ours", func(t *testing.T) {
		testenv.Root(t)
		d := newDriver(t)
		cmd := d.cudaProcess()
		cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWPID}
		pid := testenv.Start(t, cmd).PID
		d.script("PROCS=0:1:8:30:%d", pid)
		w := watch(t, pid, time.Minute)
		w.await(gpu0, recorder.GPUBusy)
		expect(t, "our pid", w.latest(gpu0, pid), metrics{recorder.GPUBusy: 30, recorder.GPUMemoryUsed: 8 << 20})
		expect(t, "the container's pid", w.latest(gpu0, 1), metrics{})
		users, err := Users(t.Context())
		expect(t, fmt.Sprint("users, error ", err), users, []User{{pid, []int{0}, 8 << 20}})
	})
	t.Run("busy under a pid that we cannot see", func(t *testing.T) {
		d := newDriver(t)
		pid := testenv.Start(t, d.cudaProcess()).PID
		d.script("PROCS=0:%d:8:30:%d", pid, noPID)
		w := watch(t, pid, time.Minute)
		w.await(gpu0, recorder.GPUBusy)
		expect(t, "our pid", w.latest(gpu0, pid), metrics{recorder.GPUMemoryUsed: 8 << 20})
		expect(t, "the host's pid", w.latest(gpu0, noPID), metrics{})
	})
	t.Run("a host's pid that happens to be one of ours", func(t *testing.T) {
		d := newDriver(t)
		device, err := os.Create(filepath.Join(d.dir, "nvidia2"))
		if err != nil {
			t.Fatal(err)
		}
		defer device.Close()
		cmd := idle()
		cmd.ExtraFiles = []*os.File{device}
		pid := testenv.Start(t, cmd).PID
		d.script("GPUS=3 PROCS=1:%d:8:30,2:%d:8:30", pid, noPID)
		w := watch(t, pid, time.Minute)
		w.await(gpu2, recorder.GPUBusy)
		expect(t, "GPUs, found by the open device", w.gpus(), []int{2})
		users, err := Users(t.Context())
		expect(t, fmt.Sprint("users, error ", err), len(users), 0)
	})
}

func TestUsersAndCheck(t *testing.T) {
	d := newDriver(t)
	a, b := testenv.Start(t, d.cudaProcess()).PID, testenv.Start(t, d.cudaProcess()).PID
	a, b = min(a, b), max(a, b)
	for _, version := range []string{"580.65.06", "535.54.03"} {
		d.script("GPUS=2 DRIVER=%s PROCS=0:%d:1:0,1:%d:-1:0,1:%[2]d:2:0", version, a, b)
		users, err := Users(t.Context())
		expect(t, fmt.Sprint("users, error ", err), users, []User{{a, []int{0, 1}, 3 << 20}, {b, []int{1}, -1}})
		detail, err := Check(t.Context())
		expect(t, fmt.Sprint("detail, error ", err), detail, "driver "+version+", 2 x Fake H100")
	}
}

func TestRefusalsNameTheCause(t *testing.T) {
	job, err := target.NewJob(os.Getpid())
	if err != nil {
		t.Fatal(err)
	}
	d := newDriver(t)
	for script, want := range map[string]string{
		"FAIL=nvmlInit_v2=9":     "the NVIDIA driver is not loaded",
		"FAIL=nvmlInit_v2=18":    "libnvidia-ml.so.1 does not match the loaded NVIDIA driver",
		"FAIL=nvmlInit_v2=crash": "the NVML helper ended (signal: killed)",
		"FAIL=gpu0=4":            "NVML may not open the GPUs",
		"GPUS=0":                 "NVML sees no GPU",
	} {
		d.script("%s", script)
		cause, remedy := fault.Split(Run(t.Context(), Config{job, &testenv.Events{}, t.TempDir()}))
		if cause != want || remedy == "" {
			t.Errorf("%s: cause %q and remedy %q, want %q and a remedy", script, cause, remedy, want)
		}
	}
}

func TestNoDriver(t *testing.T) {
	t.Setenv("LD_LIBRARY_PATH", "")
	if libraries, _ := exec.Command("/sbin/ldconfig", "-p").Output(); strings.Contains(string(libraries), "libnvidia-ml.so.1") {
		t.Skip("needs a machine without NVIDIA's driver")
	}
	_, _, err := openSource(t.Context(), t.TempDir())
	expect(t, "error", fmt.Sprint(err), "libnvidia-ml.so.1 not found. CPU views work. In Docker, start the container with --gpus all.")
}

func TestOtherVendorsAreReadWhereNVMLDoesNotStart(t *testing.T) {
	newDriver(t).script("FAIL=nvmlInit_v2=9")
	tree, pid := drmtest.New(t), testenv.Start(t, idle()).PID
	tree.Card("card0", "amdgpu", "0000:01:00.0", "device/gpu_busy_percent", "5")
	tree.Card("card1", "amdgpu", "0000:02:00.0", "device/gpu_busy_percent", "87")
	tree.Client(pid, 3, "0000:02:00.0", 1, "drm-memory-vram:\t2 MiB\ndrm-engine-gfx:\t9 ns\n")
	w := watchBelow(t, tree.Root, pid, 10*time.Second)
	w.await("PCI-0000:02:00.0", recorder.GPUBusy)
	w.await("PCI-0000:02:00.0", recorder.GPUBusy)
	expect(t, "the card", w.latest("PCI-0000:02:00.0", 0), metrics{recorder.GPUBusy: 87})
	expect(t, "the process", w.latest("PCI-0000:02:00.0", pid), metrics{recorder.GPUBusy: 0, recorder.GPUMemoryUsed: 2 << 20})
	expect(t, "the other card", w.latest("PCI-0000:01:00.0", 0), metrics{})
}

func TestRecoversFromAHungOrCrashedDriver(t *testing.T) {
	d := newDriver(t)
	d.script("FAIL=nvmlInit_v2=hang")
	w := watch(t, testenv.Start(t, idle()).PID, 500*time.Millisecond)
	for _, step := range []struct{ cause, next string }{
		{"did not answer", "FAIL=nvmlDeviceGetPowerUsage=hang"},
		{"did not answer", "FAIL=nvmlDeviceGetPowerUsage=crash"},
		{"the NVML helper ended", "FAIL="},
	} {
		w.awaitStatus(recorder.ProbeDegraded, step.cause)
		d.script("FAIL=")
		w.await(gpu0, recorder.GPUPower)
		w.awaitStatus(recorder.ProbeOK, "")
		d.script("%s", step.next)
	}
	expect(t, "GPUs", w.gpus(), []int{0})
}

// The kernel closes the socket when xtop is killed, and nothing else tells the helper.
func TestHungHelperEndsWithItsSocket(t *testing.T) {
	newDriver(t).script("FAIL=nvmlInit_v2=hang")
	h, err := startHelper()
	if err != nil {
		t.Fatal(err)
	}
	defer h.stop()
	if err := h.greet(t.Context(), 200*time.Millisecond); err == nil {
		t.Fatal("the driver did not hang")
	}
	h.socket.Close()
	select {
	case <-h.ended:
	case <-time.After(time.Minute):
		t.Error("the helper outlived its socket")
	}
}
