package site

import (
	"errors"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"xtop/internal/testenv"
)

func buildShapes(tb testing.TB, flags ...string) string {
	return testenv.Compile(tb, "g++", "sites/shapes.cpp", append(flags, "-O2", "-rdynamic", testenv.Path(tb, "testdata/sites/shapes.S"))...)
}

// Each is called four times, and says how many of those calls reach a return or a tail call.
var shapes = map[string]uint64{
	"relative": 4, "marked": 4, "early_branch": 4, "counted_branch": 4, "loops_to_start": 4, "loops_into_start": 4,
	"calls_first": 4, "calls_pointer_first": 4, "tiny_before_padding": 4, "tiny_before_function": 4, "right_after": 4,
	"makes_room": 4, "shared_return": 4, "entered_by_neighbour": 4, "neighbour": 4, "entered_from_afar": 4, "from_afar": 4,
	"table": 4, "computed": 4, "split": 4, "tail": 4, "conditional_tail": 4, "pointer_tail": 4, "computed_tail": 4,
	"library_tail": 4, "falls_through": 4, "keeps_red_zone": 4, "skips_lock": 4, "asks_kernel": 4, "catches": 4,
	"throws_if_odd": 2, "passes_exception": 2, "announces": 4,
}

func TestShapesRunAsBeforeAndAreCountedExactly(t *testing.T) {
	t.Parallel()
	for build, flags := range map[string][]string{"pie": nil, "fixed and stripped": {"-no-pie", "-fno-pie", "-s"}} {
		t.Run(build, func(t *testing.T) {
			t.Parallel()
			path := buildShapes(t, flags...)
			f := open(t, path)
			var all []Point
			var callable []string
			for name, returns := range shapes {
				if all = append(all, pointsOf(f, only(t, f, name))...); returns == 4 {
					callable = append(callable, name)
				}
			}
			slices.SortFunc(all, comparePoints)
			plan := f.Plan(all)
			for _, r := range plan.Refused {
				t.Error(r)
			}
			patched := rewrite(t, f, path, plan, -1)
			for name, returns := range shapes {
				driver := name
				if returns != 4 {
					driver = "catches"
				}
				want, got := start(t, exec.Command(path, driver)), start(t, exec.Command(patched.path, driver))
				points, passed := pointsOf(f, only(t, f, name)), patched.counts(t, got)
				if entries, exits := passed(points[0]), passed(points[1:]...); got.result != want.result || entries != 4 || exits != returns {
					t.Errorf("%s: result %s, %d entries, %d exits; want %s, 4, %d", name, got.result, entries, exits, want.result, returns)
				}
			}
			want := start(t, exec.Command(path, callable...))
			for writes := 1; slices.ContainsFunc(plan.Patches, func(p *Patch) bool { return len(p.changes) > writes }); writes++ {
				if got := start(t, exec.Command(rewrite(t, f, path, plan, writes).path, callable...)); got.result != want.result {
					t.Errorf("after %d writes of each patch the result is %s, want %s", writes, got.result, want.result)
				}
			}
		})
	}
}

func TestPlans(t *testing.T) {
	t.Parallel()
	f := open(t, buildShapes(t))
	entry := func(name string) Point { return check(f.Entry(only(t, f, name))) }
	build := func(points ...Point) *Code {
		p := f.Plan(points).Patches[0]
		return check(p.Build(0, 1<<24, func(Point, uint64) []byte { return nil }))
	}

	t.Run("refusals give the reason", func(t *testing.T) {
		for name, reason := range map[string]string{"one_byte": "only 1 left", "no_room": "only 3 left", "holds_data": "holds data"} {
			if plan := f.Plan([]Point{entry(name)}); len(plan.Patches) > 0 || !strings.Contains(plan.Refused[0].Reason, reason) {
				t.Errorf("%s: got %v, want a refusal with %q", name, plan, reason)
			}
		}
	})
	t.Run("endbr64 stays", func(t *testing.T) {
		if w := build(entry("marked")).Writes; len(w) != 1 || w[0].Addr != only(t, f, "marked").Addr+4 {
			t.Errorf("writes %v", w)
		}
	})
	t.Run("a moved call is declared", func(t *testing.T) {
		if !f.Plan([]Point{entry("calls_pointer_first")}).Patches[0].PushesReturn || f.Plan([]Point{entry("split")}).Patches[0].PushesReturn {
			t.Error("only calls_pointer_first moves a call")
		}
	})
	t.Run("a thread on its way to buried code can be moved", func(t *testing.T) {
		points := pointsOf(f, only(t, f, "shared_return"))
		code, broken := build(points...), 0
		for _, in := range check(f.listing(points[0].Addr)).insts {
			if code.Breaks(in.addr) {
				if broken++; !slices.ContainsFunc(code.Moves, func(m Move) bool { return m.From == in.addr }) {
					t.Errorf("%#x is broken and has no copy", in.addr)
				}
			}
		}
		if broken == 0 || code.Breaks(points[0].Addr) {
			t.Errorf("%d instructions are broken, the entry: %v", broken, code.Breaks(points[0].Addr))
		}
	})
	t.Run("more points leave other patches alone", func(t *testing.T) {
		first := []Point{entry("tiny_before_function")}
		before, after := f.Plan(first), f.Plan(append(first, pointsOf(f, only(t, f, "right_after"))...))
		if len(after.Patches) != 2 || !before.Patches[0].Equal(after.Patches[0]) || before.Patches[0].Equal(after.Patches[1]) {
			t.Errorf("plans %v and %v", before, after)
		}
	})
	t.Run("a trampoline out of reach is an error", func(t *testing.T) {
		if _, err := f.Plan([]Point{entry("relative")}).Patches[0].Build(0, 1<<32, func(Point, uint64) []byte { return nil }); err == nil {
			t.Error("no error")
		}
	})
}

func TestFindingPoints(t *testing.T) {
	t.Parallel()
	path := buildShapes(t)
	f := open(t, path)
	t.Run("tail calls name their callee", func(t *testing.T) {
		for name, want := range map[string]struct {
			slot   bool
			symbol string
		}{"library_tail": {true, "labs"}, "pointer_tail": {true, ""}, "computed_tail": {}} {
			if tails := check(f.Exits(only(t, f, name))).Tails; len(tails) != 1 || tails[0].Slot != 0 != want.slot || tails[0].Symbol != want.symbol {
				t.Errorf("%s: tails %+v, want %+v", name, tails, want)
			}
		}
	})
	t.Run("names", func(t *testing.T) {
		for name, want := range map[string]int{
			"shop::Cart::total": 2, "_ZN4shop4Cart5totalEl": 1, "shop::Cart::operator[]": 1, "shop::twice": 2, "shop::twice<int>": 1,
			"split": 1, "total": 0, "shop::Cart": 0, "number": 0, "labs": 0, "": 0,
		} {
			if found, err := f.Find(name, nil); len(found) != want || (want == 0) != errors.Is(err, ErrNotFound) {
				t.Errorf("Find(%q) = %v, %v; want %d", name, found, err, want)
			}
		}
	})
	t.Run("an offset must start an instruction", func(t *testing.T) {
		addr := only(t, f, "add_one").Addr
		if _, err := f.At(addr + 1); err == nil || check(f.At(addr+4)).Addr != addr+4 {
			t.Errorf("At inside an instruction: %v", err)
		}
	})
	t.Run("markers and system calls", func(t *testing.T) {
		markers := check(f.Markers())
		calls, missed := f.Syscalls()
		if len(markers) != 1 || markers[0].Provider+":"+markers[0].Name != "shop:sale" || len(calls) != 1 || calls[0].Number != 110 {
			t.Fatalf("markers %v, system calls %v, missed %x", markers, calls, missed)
		}
		points := append(pointsOf(f, only(t, f, "announces")), markers[0].Point, calls[0].Enter, calls[0].Exit)
		patched := rewrite(t, f, path, f.Plan(points), -1)
		got := start(t, exec.Command(patched.path, "announces", "asks_kernel"))
		passed := patched.counts(t, got)
		counts := []uint64{passed(points[0]), passed(markers[0].Point), passed(calls[0].Enter), passed(calls[0].Exit)}
		if want := start(t, exec.Command(path, "announces", "asks_kernel")); got.result != want.result || !slices.Equal(counts, []uint64{4, 1, 3, 3}) {
			t.Errorf("result %s, counts %v; want %s, [4 1 3 3]", got.result, counts, want.result)
		}
	})
}

func TestGoCallsCountOnceOnGrowingStacks(t *testing.T) {
	t.Parallel()
	path := testenv.CompileGo(t, "sites/gocalls/main.go", "-ldflags=-s -w")
	f := open(t, path)
	calls := map[string]uint64{"main.leaf": 10, "main.deep": 10000, "main.wide": 10, "main.unchecked": 10, "main.recovers": 20, "main.first": 20}
	var all []Point
	for name := range calls {
		for _, fn := range check(f.Find(name, nil)) {
			all = append(all, pointsOf(f, fn)...)
		}
	}
	slices.SortFunc(all, comparePoints)
	plan := f.Plan(append(all, pointsOf(f, only(t, f, "main.load"))...))
	if len(plan.Refused) != 1 || !strings.Contains(plan.Refused[0].Reason, "panic") {
		t.Errorf("refused %v, want only the entry of load, which faults", plan.Refused)
	}
	for _, p := range plan.Patches {
		for _, i := range p.doomed {
			if p.golang.Preemptible(p.insts[i].addr) {
				t.Errorf("a goroutine parked at %#x could not resume", p.insts[i].addr)
			}
		}
	}
	patched := rewrite(t, f, path, plan, -1)
	want, got := start(t, exec.Command(path)), start(t, exec.Command(patched.path))
	if got.result != want.result {
		t.Errorf("result %s, want %s", got.result, want.result)
	}
	passed := patched.counts(t, got)
	for name, want := range calls {
		var entries, exits uint64
		for _, fn := range check(f.Find(name, nil)) {
			points := pointsOf(f, fn)
			entries, exits = entries+passed(points[0]), exits+passed(points[1:]...)
		}
		if entries != want || exits != want {
			t.Errorf("%s: %d entries and %d exits, want %d", name, entries, exits, want)
		}
	}
}

func TestFindsFunctionsOfEachLanguage(t *testing.T) {
	t.Parallel()
	for _, toy := range testenv.Toys {
		f := open(t, toy.Build(t))
		if points := pointsOf(f, only(t, f, toy.Prefix+"step")); len(points) < 2 || len(f.Plan(points).Refused) > 0 {
			t.Errorf("%s: points %v, refused %v", toy.Name, points, f.Plan(points).Refused)
		}
	}
}

func TestLibc(t *testing.T) {
	t.Parallel()
	f := open(t, library(t, "libc.so.6"))
	for _, name := range []string{"malloc", "free", "getaddrinfo", "gethostbyname", "nanosleep", "read", "pthread_mutex_lock", "memcpy@GLIBC_2.2.5"} {
		if points := pointsOf(f, only(t, f, name)); len(points) < 2 || len(f.Plan(points).Refused) > 0 {
			t.Errorf("%s: points %v, refused %v", name, points, f.Plan(points).Refused)
		}
	}
	if old, current := only(t, f, "realpath@GLIBC_2.2.5"), only(t, f, "realpath@@GLIBC_2.3"); old.Addr == current.Addr || only(t, f, "realpath") != current {
		t.Errorf("realpath's versions are %v and %v", old, current)
	}
	choices := check(f.Find("strlen", nil))
	last := choices[len(choices)-1]
	if picked := check(f.Find("strlen", func(uint64) (uint64, bool) { return last.Addr, true })); len(choices) < 2 || !slices.Equal(picked, []Func{last}) {
		t.Errorf("strlen may be %v, and is %v; want the last", choices, picked)
	}
	loader := open(t, library(t, "ld-linux-x86-64.so.2"))
	if plan := loader.Plan([]Point{check(loader.Entry(only(t, loader, "_dl_debug_state")))}); len(plan.Refused) > 0 {
		t.Error(plan.Refused)
	}
}
