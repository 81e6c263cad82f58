package inject

import (
	"errors"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"xtop/internal/testenv"
)

func TestLoadIntoRealPrograms(t *testing.T) {
	lib, _ := buildLibrary(t)
	const threads = `
import threading, time
def spin():
    while True: sum(range(100))
for f in [threading.Event().wait] * 20 + [spin]: threading.Thread(target=f).start()
print("ready", flush=True)
while True: time.sleep(0.01); print("ok", flush=True)`
	const busy = `
print("ready", flush=True)
while True: sum(range(200000)); print("ok", flush=True)`
	for name, script := range map[string]string{"threads": threads, "busy": busy} {
		t.Run("python "+name, func(t *testing.T) {
			s := start(t, exec.Command(testenv.Tool(t, "python3"), "-c", script))
			if err := Check(s.Process); err != nil {
				t.Error(err)
			}
			s.mustLoad(t, lib)
			s.mustBeWell(t)
		})
	}
	t.Run("main thread gone", func(t *testing.T) {
		s := start(t, exec.Command(testenv.Compile(t, "gcc", "harm/awkward.c", "-pthread"), "headless"))
		testenv.Eventually(t, "the main thread to exit", func() bool { stat, _ := s.Stat(s.PID); return stat.Dead() })
		s.mustLoad(t, lib)
	})
	t.Run("redis with jemalloc", func(t *testing.T) {
		redis := testenv.Tool(t, "redis-server")
		s := start(t, exec.Command("sh", "-c", `echo ready; exec "$0" --port 0 --unixsocket "$1" --save ""`, redis, t.TempDir()+"/s"))
		for !strings.Contains(strings.ToLower(s.program.Line(t)), "ready to accept") {
			continue
		}
		s.mustLoad(t, lib)
	})
	t.Run("container", func(t *testing.T) {
		testenv.Root(t)
		cmd := exec.Command("sh", "-c", `mount --make-rprivate / && mount -t proc proc /proc && exec "$0" epoll`, buildSteady(t))
		cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNS | syscall.CLONE_NEWPID}
		if exec.Command("unshare", "-pmf", "--mount-proc", "true").Run() != nil {
			t.Skip("needs mount and pid namespaces")
		}
		s := start(t, cmd)
		s.mustLoad(t, lib)
		s.mustBeWell(t)
	})
}

func TestLoadAsOwner(t *testing.T) {
	testenv.Root(t)
	if scope, _ := os.ReadFile("/proc/sys/kernel/yama/ptrace_scope"); len(scope) > 0 && scope[0] != '0' {
		t.Skip("needs kernel.yama.ptrace_scope=0")
	}
	_, library := buildLibrary(t)
	steady, unsafe, helper := buildSteady(t), testenv.Compile(t, "gcc", "harm/unsafe.c"), helperPath(t)
	for name, c := range map[string]struct {
		target *exec.Cmd
		under  []string
		want   string
	}{
		"own process":           {testenv.AsNobody(exec.Command(steady, "registers")), nil, "<nil>"},
		"root's process":        {exec.Command(steady, "epoll"), nil, "another user or group (uid 0): permission denied. Try: sudo"},
		"filter of its own":     {testenv.AsNobody(exec.Command(unsafe, "filter-allows")), nil, "a seccomp filter of its own"},
		"filter shared with us": {testenv.AsNobody(exec.Command(unsafe, "filter-allows")), []string{unsafe, "filter-allows"}, "<nil>"},
	} {
		t.Run(name, func(t *testing.T) {
			s := start(t, c.target)
			args := append(c.under, helper, "helper", "once", strconv.Itoa(s.PID), library) //nolint:gocritic // c.under is not used again
			out, err := testenv.AsNobody(exec.Command(args[0], args[1:]...)).CombinedOutput()
			if !strings.Contains(string(out), c.want) || (s.copies() == 1) != (c.want == "<nil>") {
				t.Errorf("got %s (%v) and %d copies, want %q", out, err, s.copies(), c.want)
			}
		})
	}
}

func TestSeccompFiltersAreRead(t *testing.T) {
	if own := statusOf(os.Getpid()); own.Number("Seccomp") != 0 || own.Bits("CapEff")&(1<<unix.CAP_SYS_ADMIN) == 0 {
		t.Skip("needs CAP_SYS_ADMIN and no seccomp filter")
	}
	lib, _ := buildLibrary(t)
	unsafe := testenv.Compile(t, "gcc", "harm/unsafe.c")

	s := start(t, exec.Command(unsafe, "filter-kills"))
	for _, err := range []error{Check(s.Process), load(s.Process, lib)} {
		if !errors.Is(err, errors.ErrUnsupported) || !strings.Contains(err.Error(), "memfd_create") || !s.Alive() {
			t.Errorf("got %v under a filter that kills", err)
		}
	}
	if err := load(start(t, exec.Command(unsafe, "filter-fails")).Process, lib); !errors.Is(err, unix.EPERM) {
		t.Errorf("got %v under a filter that fails the call", err)
	}
	start(t, exec.Command(unsafe, "filter-allows")).mustLoad(t, lib)
}

func TestMayKill(t *testing.T) {
	load := func(offset uint32) unix.SockFilter {
		return unix.SockFilter{Code: unix.BPF_LD | unix.BPF_ABS, K: offset}
	}
	equal := func(k uint32, yes, no uint8) unix.SockFilter {
		return unix.SockFilter{Code: unix.BPF_JMP | unix.BPF_JEQ, K: k, Jt: yes, Jf: no}
	}
	ret := func(k uint32) unix.SockFilter { return unix.SockFilter{Code: unix.BPF_RET, K: k} }
	allow, kill := ret(unix.SECCOMP_RET_ALLOW), ret(unix.SECCOMP_RET_KILL_THREAD)
	for name, c := range map[string]struct {
		filter []unix.SockFilter
		want   bool
	}{
		"kills foreign architectures, fails the rest": {[]unix.SockFilter{load(4), equal(auditArch, 1, 0), kill, ret(unix.SECCOMP_RET_ERRNO | 1)}, false},
		"kills another call":                          {[]unix.SockFilter{load(0), equal(8, 0, 1), kill, allow}, false},
		"kills for some arguments":                    {[]unix.SockFilter{load(0), equal(9, 0, 3), load(32), equal(7, 0, 1), kill, allow}, true},
		"traps":                                       {[]unix.SockFilter{ret(unix.SECCOMP_RET_TRAP)}, true},
		"computes its verdict":                        {[]unix.SockFilter{load(16), {Code: unix.BPF_RET | unix.BPF_A}}, true},
	} {
		if got := mayKill(c.filter, 9); got != c.want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}

func FuzzMayKill(f *testing.F) {
	f.Add([]byte{0x20, 0, 0, 0, 0x15, 0, 1, 9, 6, 0, 0, 0}, uint32(9))
	f.Fuzz(func(t *testing.T, code []byte, call uint32) {
		var filter []unix.SockFilter
		for ; len(code) >= 4; code = code[4:] {
			filter = append(filter, unix.SockFilter{Code: uint16(code[0]), Jt: code[1], Jf: code[2], K: uint32(code[3])})
		}
		if !mayKill(filter, call) {
			t.Error("a filter with no verdict that allows was found harmless")
		}
	})
}
