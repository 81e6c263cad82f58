package pycalls

import (
	"encoding/binary"
	"os/exec"
	"slices"
	"strconv"
	"testing"

	"xtop/engine"
	"xtop/internal/stacks"
	"xtop/internal/target"
	"xtop/internal/testenv"
)

const script = `
import functools, gc, sys
def decorator(function):
    @functools.wraps(function)
    def call(*args):
        return function(*args)
    return call
class Model:
    @decorator
    def step(self, n):
        if n % 2:
            raise ValueError
        return n
gc.freeze()
def make():
    def deep(n):
        return n and 1 + deep(n - 1)
    return [deep]
hidden = make()
sys.setrecursionlimit(3000)
print("ready", flush=True)
for line in sys.stdin:
    total = hidden[0](2000)
    for n in range(int(line)):
        try:
            total += Model().step(n)
        except ValueError:
            pass
    print(total, flush=True)
`

func counter(t *testing.T, pid int, w *Watch) func(event uint64) uint64 {
	t.Helper()
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	_, data := testenv.BPFObject(t, "python_calls")
	object, err := engine.LoadObject(data)
	check(err)
	check(object.Set("entry", strconv.FormatUint(w.Entry, 10)))
	job, err := engine.Attach(pid)
	check(err)
	t.Cleanup(func() { check(job.Close()) })
	instance, err := job.Arena().Instantiate(object, nil)
	check(err)
	program, err := instance.Program("count")
	check(err)
	_, err = job.Hook(engine.Hook{Program: program, Site: engine.Site{Kind: engine.SyscallEnter, Library: "libc", Name: "gettid"}})
	check(err)
	return func(event uint64) uint64 {
		values, err := instance.Map(".bss").Lookup(make([]byte, 4))
		check(err)
		return binary.LittleEndian.Uint64(values[0][8*(event-w.Entry):])
	}
}

// The loader maps the request's page of the file more than once, and one process's copy can lie where another has such an echo.
func TestOnlyTheRequestInUseIsRenewed(t *testing.T) {
	program := testenv.Converse(t, exec.Command(testenv.Pythons(t)[0], "-c", script))
	job, err := target.NewJob(program.PID)
	if err != nil {
		t.Fatal(err)
	}
	resolver := stacks.NewResolver()
	defer resolver.Close()
	w := &Watch{job: job, stacks: resolver, request: request{requestHead{ID: 1, Found: -1}, [256]byte{'s', 't', 'e', 'p'}}}
	testenv.Eventually(t, "the wrapper", func() bool {
		w.serve(t.Context())
		_, err = w.State()
		return err == nil
	})
	own := w.copies[0]
	w.renew(job.Root, lease()+60)
	for page := range uint64(64) {
		w.copies = slices.Insert(w.copies, 0, own-page<<12)
	}
	if found, has := w.renew(job.Root, 0); !has || found != 1 {
		t.Fatalf("the request that was renewed has found %d functions (%v)", found, has)
	}
}

func TestEveryCallIsAnEntryAndAReturn(t *testing.T) {
	for _, python := range testenv.Pythons(t) {
		t.Run(python, func(t *testing.T) {
			t.Parallel()
			program := testenv.Converse(t, exec.Command(python, "-c", script))
			program.Expect(t, "1000", "251500") // so that the call has been specialised
			job, err := target.NewJob(program.PID)
			if err != nil {
				t.Fatal(err)
			}
			resolver := stacks.NewResolver()
			defer resolver.Close()
			var watches []*Watch
			for _, name := range []string{"step", "deep"} {
				w, err := Start(job, resolver, name)
				if err != nil {
					t.Fatal(err)
				}
				defer w.Close()
				testenv.Eventually(t, name, func() bool { _, err = w.State(); return err == nil })
				watches = append(watches, w)
			}
			w := watches[0]
			count := counter(t, program.PID, w)
			program.Expect(t, "1000", "251500")
			if entries, returns := count(w.Entry), count(w.Return); entries != 1000 || returns != 1000 {
				t.Errorf("%d entries and %d returns", entries, returns)
			}
			w.Close()
			if program.Expect(t, "1000", "251500"); count(w.Entry) != 1000 {
				t.Error("the wrapper outlives its lease")
			}
		})
	}
}
