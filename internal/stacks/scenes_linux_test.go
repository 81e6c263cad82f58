package stacks

import (
	"fmt"
	"io"
	"net"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"xtop/internal/testenv"
	"xtop/internal/unwind"
	"xtop/recorder"
)

func buildScenes(tb testing.TB, compiler string, flags ...string) string {
	tb.Helper()
	return testenv.Compile(tb, compiler, "stacks/scenes.c", append(flags, "-O2", "-pthread")...)
}

// Hard cases C6, C11 and C12.
func TestScenes(t *testing.T) {
	t.Parallel()
	const inHandler = `;main;interrupted;.*;\[signal\];handler;settle;spin$`
	for name, path := range map[string]string{"glibc": buildScenes(t, "gcc"), "musl": buildScenes(t, "musl-gcc", "-static")} {
		for scene, pattern := range map[string]string{
			"big":        `;main;big_frame;settle;spin$`,
			"signal":     inHandler,
			"altstack":   inHandler,
			"clock":      `;main;read_clock;\w*clock_gettime;.*(vdso|clock_gettime)`,
			"jit":        `;main;generated;\[generated code at 0x\w+\];settle;spin$`,
			"trampoline": `;main;generated;\[generated code at 0x\w+\];settle;spin$`,
			"orphan":     `^[^;]+;[^;]+;worker;settle;spin$`,
		} {
			t.Run(name+"/"+scene, func(t *testing.T) { start(t, path, scene).expect(pattern) })
		}
	}
}

// Hard case C10: without any unwind data, the cut is marked.
func TestCodeThatCannotBeUnwoundCutsTheStack(t *testing.T) {
	t.Parallel()
	s := start(t, buildScenes(t, "gcc"), "opaque")
	wantStack(t, s.sample(), `^CUT\(no unwind information\);\[generated code at 0x\w+\];settle(;|$)`)
}

func TestCoroutineHasARootOfItsOwn(t *testing.T) {
	t.Parallel()
	start(t, buildScenes(t, "gcc", "-static"), "coroutine").expect(`^__start_context;settle;spin$`)
}

// Hard case C8.
func TestDepth(t *testing.T) {
	t.Parallel()
	path := buildScenes(t, "gcc")
	for _, depth := range []int{300, 5000, unwind.MaxFrames - 20} {
		stack := start(t, path, "deep", strconv.Itoa(depth)).sample()
		if got := strings.Count(describe(stack), "descend"); got != depth || stack.Cut != recorder.Complete {
			t.Errorf("%d deep: %d frames of descend, %v", depth, got, stack.Cut)
		}
	}
	stack := start(t, path, "deep", strconv.Itoa(unwind.MaxFrames)).sample()
	if len(stack.Frames) != unwind.MaxFrames || stack.Cut != recorder.CutTooDeep {
		t.Errorf("over the limit: %d frames, %v", len(stack.Frames), stack.Cut)
	}
}

func TestGoRuntime(t *testing.T) {
	t.Parallel()
	path := testenv.CompileGo(t, "stacks/runtime.go", "-ldflags=-s -w")
	const main = `^runtime.goexit;runtime.main;main.main;`
	for scene, pattern := range map[string]string{
		"clock":    main + `main.readClock;time.Now;.*(vdso|clock_gettime)`,
		"allocate": main + `main.allocate;.*runtime.systemstack;`,
		"signal":   main + `main.signalSelf;.*\[signal\]`,
		"yield":    `^runtime.mcall;.*runtime.schedule`,
		"grow":     `^runtime.goexit;.*main.grow;main.descend;.*runtime.morestack;.*runtime.copystack`,
	} {
		t.Run(scene, func(t *testing.T) { start(t, path, scene).expectMostly(pattern) })
	}
}

func TestCgo(t *testing.T) {
	t.Parallel()
	const inC = `^runtime.goexit;.*main.call;.*runtime.cgocall;runtime.asmcgocall;(.*;)?c_outer;`
	start(t, testenv.CompileGo(t, "stacks/callback")).expectMostly(inC+`c_spin$`, inC+`.*crosscall2;.*main.goInner$`)
}

// OpenSSL's assembly realigns the stack and finds its caller through expressions.
func TestOpenSSL(t *testing.T) {
	t.Parallel()
	for _, algorithm := range []string{"sha512", "rsa2048"} {
		t.Run(algorithm, func(t *testing.T) {
			s := start(t, "sh", "-c", `echo ready; exec "$0" speed -seconds 60 $1 2>/dev/null`, testenv.Tool(t, "openssl"), algorithm)
			s.expect(`^[^;]+;__libc_start_main;.*;libcrypto[^;]*$`)
		})
	}
}

// V8's builtins are in the file but not in its tables, and its generated code keeps frame pointers.
func TestNode(t *testing.T) {
	t.Parallel()
	const script = `console.log("ready"); setImmediate(() => { for (;;) "abc".repeat(50).replace(/b+/g, Math.random()) })`
	start(t, testenv.Tool(t, "node"), "--single-threaded", "-e", script).expectMostly(`;node::Start;.*\[unnamed JavaScript\]`)
}

func TestRedis(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	socket := filepath.Join(dir, "s")
	s := start(t, "sh", "-c", `echo ready; exec "$0" --port 0 --unixsocket "$1" --dir "$2" --save "" >/dev/null`,
		testenv.Tool(t, "redis-server"), socket, dir)
	var conn net.Conn
	testenv.Eventually(t, "Redis to listen", func() bool {
		conn, _ = net.Dial("unix", socket)
		return conn != nil
	})
	defer func() { _ = conn.Close() }()
	go func() { _, _ = io.Copy(io.Discard, conn) }()
	go func() {
		for i, err := 0, error(nil); err == nil; i++ {
			_, err = conn.Write(slices.Repeat(fmt.Appendf(nil, "SET key%d value\r\nGET key%[1]d\r\n", i%1000), 200))
		}
	}()
	s.expect(`;main;aeMain;.*;processCommand;`)
}

// startWithInput starts a program that waits for lines.
func startWithInput(tb testing.TB, r *Resolver, path string, args ...string) (s *subject, send func(line string)) {
	tb.Helper()
	cmd := exec.Command(path, args...)
	input, err := cmd.StdinPipe()
	if err != nil {
		tb.Fatal(err)
	}
	return startCommand(tb, r, cmd), func(line string) {
		if _, err := fmt.Fprintln(input, line); err != nil {
			tb.Fatal(err)
		}
	}
}
