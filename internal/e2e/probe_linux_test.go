package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"syscall"
	"testing"

	"xtop/internal/testenv"
)

// probeOutput is what xtop probe --json has printed.
type probeOutput struct {
	lines   []string
	records []map[string]any
	maps    map[string]map[string]string // by name and key, as JSON
}

func (s shell) probeOutput(text string) (out probeOutput) {
	s.Helper()
	for line := range strings.Lines(text) {
		var object struct {
			Text   string
			Record map[string]any
			Maps   map[string][]struct{ Key, Value json.RawMessage }
		}
		if out.maps != nil {
			s.Fatalf("%q follows the maps", line)
		}
		switch s.decode(line, &object); {
		case object.Maps != nil:
			out.maps = map[string]map[string]string{}
			for name, entries := range object.Maps {
				out.maps[name] = map[string]string{}
				for _, e := range entries {
					out.maps[name][string(e.Key)] = string(e.Value)
				}
			}
		case object.Record != nil:
			out.records = append(out.records, object.Record)
		default:
			out.lines = append(out.lines, object.Text)
		}
	}
	if out.maps == nil {
		s.Fatalf("no maps in %q", text)
	}
	return out
}

func TestTheExamples(t *testing.T) {
	s := newShell(t)
	program := s.caller()
	examples := map[string]struct {
		args  []string
		check func(probeOutput) bool
	}{
		"allocations": {[]string{"--", program, "allocations"}, func(out probeOutput) bool { return out.maps["sizes"]["12345"] == "50" }},
		"markers": {[]string{"--attach", "on_marker=calls:freed", "--", program, "allocations"}, func(out probeOutput) bool {
			return reflect.DeepEqual(out.maps["hits"], map[string]string{"0": "25", "1": "25"})
		}},
		"opens": {[]string{"--", "cat", "/dev/null"}, func(out probeOutput) bool {
			return len(out.lines) > 0 && strings.HasSuffix(out.lines[len(out.lines)-1], " opens /dev/null")
		}},
		"slow_calls": {
			[]string{"--attach", "enter=nap", "--attach", "leave=ret:calls:nap", "--set", "min_ns=299000000", "--", program, "naps"},
			func(out probeOutput) bool {
				return out.maps[".bss"]["0"] == `{"calls":20}` && len(out.records) > 0 && len(out.records) < 20 &&
					strings.Contains(fmt.Sprint(out.records), "argument:300000") && out.records[0]["result"] == 7.0
			},
		},
	}
	sources, _ := filepath.Glob(testenv.Path(t, "docs/examples/*.bpf.c"))
	for _, source := range sources {
		name := strings.TrimSuffix(filepath.Base(source), ".bpf.c")
		if slices.Contains(policyExamples, name) {
			continue
		}
		example, ok := examples[name]
		if !ok {
			t.Fatalf("no test runs %s", source)
		}
		delete(examples, name)
		object, _ := testenv.BPFObject(t, "../../docs/examples/"+name)
		if r := s.unprivileged(append([]string{"probe", "--json", object}, example.args...)...); !example.check(s.probeOutput(r.stdout.String())) {
			t.Errorf("%s printed:\n%s%s", name, &r.stdout, &r.stderr)
		}
	}
	if len(examples) > 0 {
		t.Errorf("missing from docs/examples: %v", examples)
	}
}

func TestProbeSwapsProgramsAndRecords(t *testing.T) {
	s := newShell(t)
	install := func(flags ...string) {
		_, data := testenv.BPFObject(t, "user", append(flags, "-mcpu=v3")...)
		s.write("user.o", string(data))
	}
	install()
	pid := s.running(testenv.AsNobody(exec.Command(s.caller(), "forever")))
	cmd := testenv.AsNobody(s.program("sh", "-c", `exec "$0" probe user.o -o r.xtop "$1" >out 2>err`, binary, pid))
	r := s.start(cmd)
	await := func(file, text string) {
		testenv.Eventually(t, fmt.Sprintf("%q in %s", text, file), func() bool { return strings.Contains(s.read(file), text) })
	}
	await("out", "first of step 1\n")
	install("-DUNSAFE")
	await("err", "the old program runs on: refused count")
	install("-DSTEP=1000")
	await("out", "first of step 1000\n")
	_ = r.Process.Signal(syscall.SIGINT)
	s.expect(r, 0)

	var before, after int
	_, maps, _ := strings.Cut(s.read("out"), "map calls")
	if _, err := fmt.Sscanf(maps, "\n  0: %d\n  1: %d", &before, &after); err != nil || before < 2 || after < 1000 || after%1000 != 0 || !alive(pid) {
		t.Errorf("%v in:\n%s", err, s.read("out"))
	}
	s.contains(s.ok("report", "r.xtop", "--view", "output"), "first of step 1000", "map calls"+maps)
	replay := s.onTerminal(100, 30, s.command("replay", "r.xtop"))
	replay.see("REPLAY")
	replay.press("8")
	replay.see("first of step 1000", "calls map")
	replay.press("q")
	replay.leftInOrder(0)
}

func TestProbeRefusesBadInput(t *testing.T) {
	s := newShell(t)
	good, _ := testenv.BPFObject(t, "user", "-mcpu=v3")
	unsafe, _ := testenv.BPFObject(t, "user", "-mcpu=v3", "-DUNSAFE")
	pid := s.sleeper()
	s.refuses(s.command("probe", good), 2, "a pid")
	s.refuses(s.command("probe", good, "--attach", "count", pid), 2, "PROGRAM=")
	s.refuses(s.command("probe", good, "--no-inject", pid), 2, "--no-inject")
	for _, flag := range []string{"--func", "--span", "--watch", "--poll", "--warps"} {
		s.refuses(s.command("probe", good, flag, "name", pid), 2, "add -o FILE")
	}
	s.refuses(s.command("probe", "missing.o", pid), 1, "missing.o")
	s.refuses(s.command("probe", good, "--set", "x=1", pid), 1, `no variable "x"`)
	s.refuses(s.command("probe", unsafe, "--", "touch", "ran"), 1, "refused count", "user.bpf.c:")
	if len(s.files("ran")) > 0 {
		t.Error("the command ran without its probe")
	}
	r := s.expect(s.start(s.command("probe", good, "--attach", "count=libc:mallco", "-d", "0.1", pid)), 1)
	s.contains(r.stderr.String(), "The nearest: malloc")
	s.expect(s.start(s.command("probe", good, "--", "sh", "-c", "exit 3")), 3)
}

func TestKernelOnlyProgramsGoToTheKernel(t *testing.T) {
	testenv.Root(t)
	s := newShell(t)
	object, _ := testenv.BPFObject(t, "user", "-mcpu=v3", "-DKERNEL")
	if out := s.probeOutput(s.ok("probe", "--json", object, "--", "sleep", "0.05")); out.maps["calls"]["0"] == "0" {
		t.Errorf("no switch was counted: %+v", out)
	}
	s.refuses(testenv.AsNobody(s.command("probe", object, s.running(testenv.AsNobody(exec.Command("sh", "-c", "echo ready; exec sleep 600"))))),
		1, "raw_tp/sched_switch", "sudo")
}

// Each object runs unchanged, in user space without privileges and then on the kernel's uprobes.
func TestLibbpfToolsGiveTheKernelsResults(t *testing.T) {
	testenv.Root(t)
	s := newShell(t)
	program := s.caller()
	for _, c := range []struct {
		tool, input string
		args        []string
		result      func(probeOutput) any // without times and pids
		want        string
	}{
		{
			"funclatency", "", []string{"--set", "units=2", "--attach", "dummy_kprobe=nap", "--attach", "dummy_kretprobe=ret:nap", "--", program, "naps"},
			func(out probeOutput) any {
				var bss struct{ Hist []int }
				s.decode(out.maps[".bss"]["0"], &bss)
				var quickAndSlow [2]int
				for log2ms, n := range bss.Hist {
					quickAndSlow[min(log2ms/8, 1)] += n
				}
				return quickAndSlow
			}, "[19 1]",
		},
		{
			"gethostlatency", "", []string{"--attach", "handle_entry=libc:getaddrinfo", "--attach", "handle_return=ret:libc:getaddrinfo", "--", program, "lookups"},
			func(out probeOutput) (hosts any) {
				var all []any
				for _, r := range out.records {
					all = append(all, r["comm"], r["host"])
				}
				return all
			}, "[calls 127.0.0.1 calls 127.0.0.2 calls 127.0.0.3]",
		},
		{
			"bashreadline", ": first line\n: second line\n", []string{"--attach", "printret=ret:readline", "--", "bash", "--norc", "-i"},
			func(out probeOutput) any {
				text := fmt.Sprint(out.records)
				return []int{strings.Count(text, ": first line"), strings.Count(text, ": second line")}
			}, "[1 1]",
		},
	} {
		if err := os.WriteFile(s.path(c.tool+".o"), testenv.EmbeddedObject(t, testenv.Tool(t, "/usr/sbin/"+c.tool)), 0o644); err != nil {
			t.Fatal(err)
		}
		for _, cmd := range []*exec.Cmd{
			testenv.AsNobody(s.command(append([]string{"probe", "--json", c.tool + ".o"}, c.args...)...)),
			s.command(append([]string{"probe", "--json", "--kernel", c.tool + ".o"}, c.args...)...),
		} {
			cmd.Stdin = strings.NewReader(c.input)
			r := s.expect(s.start(cmd), 0)
			if got := fmt.Sprint(c.result(s.probeOutput(r.stdout.String()))); got != c.want {
				t.Errorf("%v: %s, want %s\n%s%s", cmd.Args[1:], got, c.want, &r.stdout, &r.stderr)
			}
		}
	}
}
