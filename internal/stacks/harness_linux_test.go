package stacks

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"xtop/internal/target"
	"xtop/internal/testenv"
	"xtop/internal/unwind"
	"xtop/recorder"
)

const (
	regSP    = 7
	perfCopy = 64 << 10 // the most stack that a plain perf event copies
)

// A subject is a running test program with its resolver.
type subject struct {
	*Process
	tb        testing.TB
	program   *testenv.Program
	random    *rand.Rand
	tolerated int // cut stacks, and one more for each hundred samples
}

func start(tb testing.TB, path string, args ...string) *subject {
	tb.Helper()
	return startCommand(tb, newResolver(tb), exec.Command(path, args...))
}

func newResolver(tb testing.TB) *Resolver {
	r := NewResolver()
	tb.Cleanup(r.Close)
	return r
}

func startCommand(tb testing.TB, r *Resolver, cmd *exec.Cmd) *subject {
	tb.Helper()
	program := testenv.Start(tb, cmd)
	return &subject{r.Process(open(tb, program.PID)), tb, program, rand.New(rand.NewPCG(1, 2)), 0}
}

func open(tb testing.TB, pid int) *target.Process {
	tb.Helper()
	p, err := target.Open(pid)
	if err != nil {
		tb.Fatal(err)
	}
	return p
}

// stopped calls while with a running thread stopped at a random moment.
func (s *subject) stopped(while func(*Input)) {
	s.tb.Helper()
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); {
		time.Sleep(time.Duration(100+s.random.IntN(400)) * time.Microsecond)
		tids, err := s.target.Threads()
		if err != nil {
			s.tb.Fatal(err)
		}
		tid := tids[s.random.IntN(len(tids))]
		if stat, err := s.target.Stat(tid); err != nil || stat.State != 'R' {
			continue
		}
		if s.stopThread(tid, while) {
			return
		}
	}
	s.tb.Fatal("no thread ran for a minute")
}

func (s *subject) stopThread(tid int, while func(*Input)) bool {
	s.tb.Helper()
	err := s.target.Stop(tid, func(thread *target.Stopped) error {
		regs, err := thread.Regs()
		if err == nil {
			while(&Input{TID: tid, Time: recorder.Now(), Snapshot: unwind.Snapshot{Regs: regs, Live: s.target, Stopped: true}})
		}
		return err
	})
	if err != nil && !errors.Is(err, target.ErrGone) && !errors.Is(err, target.ErrUnresponsive) {
		s.tb.Fatal(err)
	}
	return err == nil
}

func (s *subject) sample() (stack recorder.Stack) {
	s.tb.Helper()
	s.stopped(func(in *Input) { stack = s.Stack(in, nil) })
	return stack
}

// capture returns what a perf event would: registers and up to size bytes of stack, of a thread that runs on.
func (s *subject) capture(size int) (captured *Input) {
	s.tb.Helper()
	s.stopped(func(in *Input) { captured = s.copyOf(in, size) })
	return captured
}

func (s *subject) copyOf(in *Input, size int) *Input {
	copied := unwind.Range{Addr: in.Snapshot.Regs.R[unwind.SP], Data: make([]byte, size)}
	n, _ := s.target.ReadMemory(copied.Data, copied.Addr)
	copied.Data = copied.Data[:n]
	in.Snapshot = unwind.Snapshot{Regs: in.Snapshot.Regs, Ranges: []unwind.Range{copied}}
	return in
}

// describe gives a stack root first, as "a;b;c", after the reason if it is cut.
func describe(stack recorder.Stack) string {
	text := strings.Join(testenv.Names(stack), ";")
	if stack.Cut != recorder.Complete {
		return fmt.Sprintf("CUT(%v);%s", stack.Cut, text)
	}
	return text
}

// expect takes samples until every pattern has matched several. All must be complete.
func (s *subject) expect(patterns ...string) {
	s.tb.Helper()
	const matches, atLeast = 3, 40
	var wanted []*regexp.Regexp
	for _, pattern := range patterns {
		wanted = append(wanted, slices.Repeat([]*regexp.Regexp{regexp.MustCompile(pattern)}, matches)...)
	}
	deadline := time.Now().Add(time.Minute)
	for n, cuts := 0, 0; n < atLeast || len(wanted) > 0; n++ {
		stack := s.sample()
		text := describe(stack)
		if stack.Cut != recorder.Complete {
			s.tb.Logf("sample %d, leaf at %#x: %.2000s", n, stack.Frames[0].Addr, text)
			if cuts++; s.tolerated == 0 || cuts > s.tolerated+n/100 {
				s.tb.Fatalf("%d of %d stacks are cut", cuts, n+1)
			}
		}
		if i := slices.IndexFunc(wanted, func(r *regexp.Regexp) bool { return r.MatchString(text) }); i >= 0 {
			wanted = slices.Delete(wanted, i, i+1)
		}
		if time.Now().After(deadline) {
			s.tb.Fatalf("no stack matched %v; the last was %.2000s", slices.Compact(wanted), text)
		}
	}
}

func wantStack(tb testing.TB, stack recorder.Stack, pattern string) {
	tb.Helper()
	if text := describe(stack); !regexp.MustCompile(pattern).MatchString(text) {
		tb.Fatalf("stack = %.2000s, want %s", text, pattern)
	}
}

// expectMostly is expect for a program whose runtime switches stacks, which takes a few instructions that no
// unwinder can follow.
func (s *subject) expectMostly(patterns ...string) {
	s.tb.Helper()
	s.tolerated = 2
	s.expect(patterns...)
}
