package e2e

import (
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"xtop/internal/testenv"
)

const kernel = "spin"

// kernelCount returns the count of the launches view's row for the test program's kernel.
func (s shell) kernelCount(file string) int {
	s.Helper()
	var view struct {
		Rows []struct {
			Name  string
			Count int
		}
	}
	s.decode(s.ok("report", file, "--view", "launches", "--json"), &view)
	for _, row := range view.Rows {
		if row.Name == kernel {
			return row.Count
		}
	}
	return 0
}

func TestAStartedCommandsKernelsAreAllTimed(t *testing.T) {
	s := newShell(t)
	driver := testenv.FakeDriver(t)
	for file, flag := range map[string]string{"full.xtop": "--gpu-detail=full", "none.xtop": "--no-inject"} {
		cmd := s.command("record", flag, "-o", file, "--", driver.Command().Path)
		cmd.Env, cmd.Stdin = append(cmd.Env, "LD_LIBRARY_PATH="+driver.Dir), strings.NewReader("launch 50 200000\n")
		s.expect(s.start(cmd), 0)
	}
	if all, none := s.kernelCount("full.xtop"), s.kernelCount("none.xtop"); all != 50 || none != 0 {
		t.Errorf("%d kernels, and %d with --no-inject; want 50 and 0", all, none)
	}
	if us := s.foldedCounts(s.ok("export", "full.xtop", "--format", "folded", "--weight", "gpu"))[kernel]; us < 50*200 {
		t.Errorf("the export gives the kernel %d µs, want at least %d", us, 50*200)
	}
}

func TestAttachingToACUDAProgram(t *testing.T) {
	s := newShell(t)
	driver := testenv.FakeDriver(t)
	program := testenv.Converse(t, driver.Command())
	program.Expect(t, "loop 1000000", "done")
	pid := strconv.Itoa(program.PID)
	injected := func() bool {
		maps, _ := os.ReadFile("/proc/" + pid + "/maps")
		return strings.Contains(string(maps), "xtop-cuda-agent")
	}

	s.ok("record", "--no-inject", "-d", "300ms", pid)
	if injected() {
		t.Fatal("--no-inject loaded the agent")
	}

	nvml := testenv.Compile(t, "gcc", "fakegpu/nvml.c", "-shared", "-fPIC")
	if err := os.Rename(nvml, s.path("libnvidia-ml.so.1")); err != nil {
		t.Fatal(err)
	}
	attach := s.command("attach", pid)
	attach.Env = append(attach.Env, "LD_LIBRARY_PATH="+s.dir, "FAKE_NVML_PROCS=0:"+pid+":100:50")
	screen := s.onTerminal(140, 30, attach)
	screen.see("GPU0")
	screen.press("3")
	screen.see("> "+kernel, " timed ─")
	_ = screen.cmd.Process.Signal(syscall.SIGHUP)
	screen.leftInOrder(0)
	if !injected() {
		t.Error("the agent is not in the target's mappings")
	}
	program.Expect(t, "tracing", "0")
}
