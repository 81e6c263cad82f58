package xnu

import (
	"errors"
	"io/fs"
	"maps"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
	"unsafe"

	"xtop/internal/fault"
	"xtop/internal/testenv"
	"xtop/internal/unwind"
)

const (
	pid                    = 4242
	taskPort, tokenPort    = 1, 2
	mappedFrom, mappedUpTo = 0x10000, 0x2d000
)

// A fake is a kernel with one process, whose threads' ports are their ids. It counts what has been handed out.
type fake struct {
	*Kernel
	threads []port
	dead    bool

	mu            sync.Mutex
	held          map[port]int
	bytes, copies int
}

func (f *fake) hold(name port, change int) int32 {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.held[name] += change; f.held[name] == 0 {
		delete(f.held, name)
	}
	return 0
}

func (f *fake) holds() map[port]int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return maps.Clone(f.held)
}

func failure(failed bool) int32 {
	if failed {
		return 5
	}
	return 0
}

func newFake(arm64 bool) *fake {
	f := &fake{threads: []port{101, 102}, held: map[port]int{}}
	f.Kernel = &Kernel{
		arm64:          arm64,
		taskForPID:     func(_ port, _ int32, task *port) int32 { *task = taskPort; return f.hold(taskPort, 1) },
		pidForTask:     func(_ port, out *int32) int32 { *out = pid; return failure(f.dead) },
		portDeallocate: func(_, name port) int32 { return f.hold(name, -1) },
		vmDeallocate:   func(_ port, _ unsafe.Pointer, size uint64) int32 { f.bytes -= int(size); return 0 },
		taskSuspend2:   func(_ port, token *port) int32 { *token = tokenPort; return f.hold(tokenPort, 1) },
		taskResume2: func(token port) int32 {
			if f.dead {
				return 0x10000003
			}
			return f.hold(token, -1)
		},
		taskThreads: func(_ port, list **port, count *uint32) int32 {
			const ending = 99
			threads := append([]port{ending}, f.threads...)
			for _, thread := range threads {
				f.hold(thread, 1)
			}
			*list, *count, f.bytes = &threads[0], uint32(len(threads)), f.bytes+4*len(threads)
			return 0
		},
		threadInfo: func(thread port, _ uint32, out unsafe.Pointer, _ *uint32) int32 {
			*(*uint64)(out) = uint64(thread)
			return failure(!slices.Contains(f.threads, thread))
		},
		threadGetState: func(thread port, _ int32, out unsafe.Pointer, words *uint32) int32 {
			for i := range *words / 2 {
				unsafe.Slice((*uint64)(out), *words/2)[i] = 0xabcd<<47 | uint64(i)
			}
			return failure(!slices.Contains(f.threads, thread) || f.holds()[tokenPort] != 1)
		},
		vmRead: func(_ port, addr, size uint64, into *byte, read *uint64) int32 {
			if f.copies++; addr < mappedFrom || addr+size > mappedUpTo {
				return 1
			}
			for i := range size {
				unsafe.Slice(into, size)[i] = byte((addr + i) % 251)
			}
			*read = size
			return 0
		},
	}
	return f
}

func TestEveryRightIsGivenBack(t *testing.T) {
	f := newFake(false)
	task, failed := f.Task(pid), errors.New("failed")
	suspend := func(tid int, want error, while func() error) {
		t.Helper()
		if err := task.Suspend(tid, func(unwind.Regs) error { return while() }); !errors.Is(err, want) || f.holds()[tokenPort] != 0 {
			t.Errorf("thread %d: got %v, want %v; holding %v", tid, err, want, f.holds())
		}
	}
	nothing := func() error { return nil }
	suspend(101, failed, func() error { return failed })
	f.threads = []port{102, 103}
	suspend(101, ErrNoThread, nothing) // whose port is known
	suspend(103, nil, nothing)
	suspend(101, ErrNoThread, nothing)
	suspend(102, nil, func() error { f.dead = true; return nil })
	if want := map[port]int{taskPort: 1, 102: 1, 103: 1}; !maps.Equal(f.holds(), want) || f.bytes != 0 || task.Current() {
		t.Errorf("holding %v and %d bytes, want %v", f.holds(), f.bytes, want)
	}
	runtime.KeepAlive(task)
	task = nil
	testenv.Eventually(t, "the ports to be given back", func() bool {
		runtime.GC()
		return len(f.holds()) == 0
	})
}

func TestRegisters(t *testing.T) {
	const signed = 0xabcd << 47
	for arm64, want := range map[bool]map[string]uint64{
		false: {"3": signed | 1, "5": signed | 4, "6": signed | 6, "7": signed | 7, "pc": signed | 16}, // rbx, rdi, rbp, rsp
		true:  {"3": signed | 3, "29": 29, "30": 30, "31": 31, "pc": 32},
	} {
		err := newFake(arm64).Task(pid).Suspend(101, func(regs unwind.Regs) error {
			got := map[string]uint64{
				"3": regs.R[3], "5": regs.R[5], "6": regs.R[6], "7": regs.R[7], "29": regs.R[29], "30": regs.R[30], "31": regs.R[31], "pc": regs.PC,
			}
			for name, value := range want {
				if got[name] != value {
					t.Errorf("arm64 %v: register %s is %#x, want %#x", arm64, name, got[name], value)
				}
			}
			return nil
		})
		if err != nil {
			t.Error(err)
		}
	}
}

func TestReadStopsAtTheFirstBadPage(t *testing.T) {
	for _, c := range []struct{ addr, size, want, calls int }{
		{mappedFrom + 5, 64 << 10, 64 << 10, 1},
		{mappedFrom + 5, 256 << 10, mappedUpTo - mappedFrom - 5, 16},
		{mappedUpTo - 3, 8, 3, 4},
		{mappedUpTo - 4097, 1 << 20, 4097, 16},
		{mappedFrom - 1, 8, 0, 2},
		{0, 0, 0, 0},
	} {
		f, b := newFake(false), make([]byte, c.size)
		n, err := f.Task(pid).ReadMemory(b, uint64(c.addr))
		if n != c.want || (err == nil) != (n == c.size) || f.copies > c.calls || n > 0 && b[n-1] != byte((c.addr+n-1)%251) {
			t.Errorf("%+v: got %d bytes in %d calls, %v", c, n, f.copies, err)
		}
	}
}

func TestUsage(t *testing.T) {
	const threads = 3000
	k := &Kernel{
		procPIDInfo: func(_, flavor int32, _ uint64, out unsafe.Pointer, size int32) int32 {
			if flavor == procPIDTaskInfo {
				*(*taskInfo)(out) = taskInfo{user: 24e6 * 3600 * 24 * 365 * 200, system: 24e6, faults: 10, pageIns: 3, threads: threads}
				return size
			}
			return min(size, 8*threads)
		},
		procPIDRusage: func(_, _ int32, out *rusageInfo) int32 { out.childSystem = 3; return 0 },
	}
	k.timebase.numerator, k.timebase.denominator = 125, 3 // Apple silicon's
	want := Usage{CPU: 200*365*24*time.Hour + time.Second, Reaped: 125, MinorFaults: 7, MajorFaults: 3, Threads: threads}
	if got, ok := k.Usage(pid); !ok || got != want || len(k.Threads(pid)) != threads {
		t.Errorf("got %+v and %d threads, want %+v", got, len(k.Threads(pid)), want)
	}
}

func TestRefusalNamesItsCause(t *testing.T) {
	for _, c := range []struct {
		signature     uint32
		sip           bool
		owner, user   int
		cause, remedy string
	}{
		{csPlatformBinary | csRuntime, true, 0, 0, "System Integrity Protection", "Homebrew"},
		{csRuntime, true, 501, 501, "hardened runtime", "codesign"},
		{csRuntime | csGetTaskAllow, true, 501, 501, "neither root nor", "cs.debugger"},
		{csPlatformBinary, false, 0, 501, "another user (uid 0)", "sudo xtop attach 4242"},
		{0, true, 501, 0, "security policy", "log show"},
	} {
		k := &Kernel{
			csops:    func(_ int32, _ uint32, out *uint32, _ uintptr) int32 { *out = c.signature; return 0 },
			csrCheck: func(uint32) int32 { return failure(c.sip) },
		}
		err := k.Refusal(pid, c.owner, c.user)
		if cause, remedy := fault.Split(err); !strings.Contains(cause, c.cause) || !strings.Contains(remedy, c.remedy) || !errors.Is(err, fs.ErrPermission) {
			t.Errorf("%+v: got %v", c, err)
		}
	}
}

const arguments = "\x03\x00\x00\x00/bin/python\x00\x00\x00\x00\x00python\x00\x00a b\x00RANK=3\x00\x00\x00ptr_munge=\x00"

func TestParseArguments(t *testing.T) {
	command, environment := ParseArguments([]byte(arguments))
	if got, want := [][]string{command, environment}, [][]string{{"python", "", "a b"}, {"RANK=3"}}; !reflect.DeepEqual(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func FuzzParseArguments(f *testing.F) {
	f.Add([]byte(arguments))
	f.Fuzz(func(t *testing.T, b []byte) {
		if command, environment := ParseArguments(b); !strings.Contains(string(b), strings.Join(append(command, environment...), "\x00")) {
			t.Errorf("%q and %q are not from the input", command, environment)
		}
	})
}
