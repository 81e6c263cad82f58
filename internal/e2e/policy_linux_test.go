package e2e

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"xtop/internal/testenv"
)

// policyExamples are those of docs/examples that the tests of this file run.
var policyExamples = []string{"fail_writes", "deny_open", "patch_function"}

func (s shell) example(name string) string {
	object, _ := testenv.BPFObject(s, "../../docs/examples/"+name, "-Wall", "-Werror")
	return object
}

// An oracle is a running program that answers each line with one.
type oracle struct {
	*testenv.Program
	s     shell
	input io.Writer
}

func (s shell) oracle(cmd *exec.Cmd) oracle {
	input, err := cmd.StdinPipe()
	s.must(err)
	return oracle{testenv.Start(s, cmd), s, input}
}

func (o oracle) ask(question string) string {
	fmt.Fprintln(o.input, question)
	return o.Line(o.s)
}

func (o oracle) await(question, answer string) {
	o.s.Helper()
	testenv.Eventually(o.s, question+" to give "+answer, func() bool { return o.ask(question) == answer })
}

// underPolicy runs xtop probe --override as an ordinary user. A command goes on without its hooks if xtop is starved for
// long, which xtop then says, so such a run is repeated.
func (s shell) underPolicy(code int, args ...string) *run {
	s.Helper()
	for tries := 1; ; tries++ {
		r := s.start(testenv.AsNobody(s.command(append([]string{"probe", "--override"}, args...)...)))
		if r.wait(); tries == 5 || !strings.Contains(r.stderr.String(), "xtop stood still") {
			return s.expect(r, code)
		}
	}
}

func TestPolicyFailsOneWriteInAHundred(t *testing.T) {
	s := newShell(t)
	object := s.example("fail_writes")
	const script = `
import errno, os
file, failures = os.open("written", os.O_WRONLY | os.O_CREAT | os.O_TRUNC), []
for n in range(1, 1001):
    try:
        os.write(file, b"x")
    except OSError as e:
        failures.append(f"{n}:{errno.errorcode[e.errno]}")
os.write(2, " ".join(failures).encode())`
	r := s.underPolicy(0, "--json", object, "--set", "error=28", "--", testenv.Tool(t, "/usr/bin/python3"), "-BISc", script)
	want := "100:ENOSPC"
	for n := 200; n <= 1000; n += 100 {
		want += fmt.Sprintf(" %d:ENOSPC", n)
	}
	counts := s.probeOutput(r.stdout.String()).maps[".bss"]["0"]
	if r.stderr.String() != want || len(s.read("written")) != 990 || counts != `{"writes":1001,"failed":10}` {
		t.Errorf("%d bytes were written, with %s, and these failed: %s", len(s.read("written")), counts, &r.stderr)
	}
}

func TestPolicyDeniesAPath(t *testing.T) {
	s := newShell(t)
	object := s.example("deny_open")
	s.must(os.Mkdir(s.path("secret"), 0o755))
	s.write("secret/key", "key\n")
	s.write("secretary", "memo\n")
	r := s.underPolicy(1, object, "--set", "denied="+s.path("secret"), "--", "cat", s.path("secret/key"), s.path("secretary"))
	if want := "cat: " + s.path("secret/key") + ": Permission denied\n"; r.stderr.String() != want || r.stdout.String() != "memo\nmap .bss\n  0: denials=1\n" {
		t.Errorf("printed %q and %q", &r.stdout, &r.stderr)
	}
	r = s.underPolicy(2, object, "--set", "denied="+s.path("secret")+"/", "--", "ls", s.path("secret"))
	s.contains(r.stderr.String(), "Permission denied")
}

func TestPolicyPatchesAFunctionUntilXtopEnds(t *testing.T) {
	s := newShell(t)
	object := s.example("patch_function")
	python := s.oracle(testenv.AsNobody(exec.Command(testenv.Tool(t, "/usr/bin/python3"), "-BISuc",
		"import os, sys\nprint('ready')\nfor name in sys.stdin: print(os.sysconf(name.strip()))")))
	const processors, page = "SC_NPROCESSORS_ONLN", "SC_PAGE_SIZE"
	truth := python.ask(processors)
	for _, signal := range []syscall.Signal{syscall.SIGINT, syscall.SIGKILL} {
		r := s.start(testenv.AsNobody(s.command("probe", "--override", object, "--set", "processors=12345", fmt.Sprint(python.PID))))
		python.await(processors, "12345")
		if got := python.ask(page); got != fmt.Sprint(os.Getpagesize()) {
			t.Errorf("a page has %s bytes", got)
		}
		s.must(r.Process.Signal(signal))
		if r.wait(); signal == syscall.SIGINT && python.ask(processors) != truth {
			t.Error("the patch has outlived xtop")
		}
		python.await(processors, truth)
	}
}

func TestPoliciesNeedTheirFlag(t *testing.T) {
	s := newShell(t)
	deny, patch := s.example("deny_open"), s.example("patch_function")
	counts, data := testenv.BPFObject(t, "user", "-mcpu=v3")
	refuses := func(code int, args []string, words ...string) {
		t.Helper()
		s.refuses(testenv.AsNobody(s.command(append(append([]string{"probe"}, args...), "--", "touch", "ran")...)), code, words...)
	}
	refuses(1, []string{patch}, "count_processors would change", "--override")
	refuses(1, []string{deny}, "--override", "--lsm")
	refuses(1, []string{counts, "--attach", "count=replace:libc:getuid"}, "count would change", "--override")
	refuses(1, []string{patch, "--lsm"}, "lsm/ section", "--override")
	refuses(1, []string{deny, "--lsm"}, "sudo")
	refuses(2, []string{deny, "--lsm", "--override"}, "not with --lsm")
	refuses(1, []string{patch, "--override", "--attach", "count_processors=libc:sysconf+4"}, "was not started", "middle of a function")
	if len(s.files("ran")) > 0 {
		t.Error("the command ran without its policy")
	}
	s.contains(s.ok("bpf", "verify", deny), "ok       xtop_openat ", "skipped  xtop_file_open ")

	// The program returns 0, which makes anybody root.
	r := s.underPolicy(0, counts, "--attach", "count=replace:libc:geteuid", "--", "id", "-un")
	s.contains(r.stdout.String(), "root\n")

	s.write("live.o", string(data))
	pid := s.running(testenv.AsNobody(exec.Command(s.caller(), "forever")))
	r = s.start(testenv.AsNobody(s.program("sh", "-c", `exec "$0" probe live.o "$1" >out 2>err`, binary, pid)))
	s.awaitLine("out")
	s.must(os.Rename(patch, s.path("live.o")))
	testenv.Eventually(t, "the refusal", func() bool { return strings.Contains(s.read("err"), "--override") })
	s.contains(s.read("err"), "the old program runs on")
	s.must(r.Process.Signal(syscall.SIGINT))
	s.expect(r, 0)
}
