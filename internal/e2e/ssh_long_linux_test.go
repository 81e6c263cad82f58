//go:build long

package e2e

import (
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"xtop/internal/testenv"
)

func TestLongRecordOverSSH(t *testing.T) {
	n := newShell(t).startNode()
	n.install()
	const name = `a'b";$(touch x)`
	if err := os.Link(n.toy(), n.path(name)); err != nil {
		t.Fatal(err)
	}
	pid := n.running(testenv.AsNobody(exec.Command(n.path(name))))

	// Ctrl-C goes to ssh too, and the last data must still come.
	screen := n.onTerminal(200, 30, n.reach(n.command("record", "node:"+name, "--probes", "cpu", "--label", "a=`touch x`", "-o", "a.xtop")))
	n.awaitSamples("a.xtop", 1)
	screen.press("\x03")
	screen.see("xtop replay a.xtop")
	screen.leftInOrder(0)
	n.contains(n.ok("report", "a.xtop", "--view", "summary"), "pid "+pid, "a=`touch x`")
	if n.summary("a.xtop").Truncated || len(n.files("home/x")) > 0 {
		t.Errorf("%+v, beside %v", n.summary("a.xtop"), n.files("home/*"))
	}

	r := n.start(n.reach(n.command("record", "node:"+pid, "--probes", "cpu", "-o", "b.xtop")))
	n.awaitSamples("b.xtop", 1)
	n.signalSSH(syscall.SIGKILL)
	n.contains(n.expect(r, 1).stderr.String(), "the link to node dropped", "xtop replay b.xtop")
	n.awaitDetached()
	if sum := n.summary("b.xtop"); !sum.Truncated || sum.Samples == 0 || !alive(pid) {
		t.Errorf("%+v; the target is alive: %t", sum, alive(pid))
	}

	n.refuses(n.reach(n.command("record", "node:"+n.sleeper())), 1, "on node: ", "logging in as root")
	n.refuses(n.reach(n.command("record", "node:"+pid, "-o", "b.xtop")), 1, "already exists")
	n.refuses(n.reach(n.command("record", "stranger@node:"+pid)), 1, "Permission denied", "ssh stranger@node true")
	if left := n.files("*.xtop"); len(left) != 2 {
		t.Errorf("left behind: %v", left)
	}
}

func TestLongRotatingThroughAControlSocket(t *testing.T) {
	n := newShell(t).startNode()
	n.install()
	pid, metrics := n.running(testenv.AsNobody(exec.Command(n.toy()))), n.freeAddress()
	screen := n.onTerminal(200, 30, n.reach(n.command("record", "shared:"+pid, "--probes", "cpu", "--rotate", "1s", "--metrics", metrics, "-o", "runs/")))
	testenv.Eventually(t, "two files and a meter", func() bool {
		return len(n.files("runs/xtop-split-shared-*")) >= 2 && strings.Contains(n.get("http://"+metrics+"/metrics"), "xtop_job_rss_bytes")
	})
	screen.press("\x03") // which ends this kind of ssh, whatever it was told to ignore
	screen.leftInOrder(0)
	n.awaitDetached()
	if sum := n.summary("runs"); sum.Truncated || sum.Samples == 0 {
		t.Errorf("%+v", sum)
	}
	testenv.Eventually(t, "the control master to end", func() bool { return len(n.files("control")) == 0 })
}

func TestLongCtrlCAtAPasswordPrompt(t *testing.T) {
	n := newShell(t).startNode()
	screen := n.onTerminal(140, 30, n.reach(n.command("attach", "guarded:"+n.sleeper())))
	screen.see("Are you sure")
	screen.press("yes\r")
	screen.see("password:")
	screen.press("\x03")
	screen.leftInOrder(0)
	if alive(n.awaitLine("ssh.pid")) {
		t.Error("ssh still runs")
	}
}

func TestLongCopyingXtopOverSSH(t *testing.T) {
	n := newShell(t).startNode()
	static := n.path("static")
	build := exec.Command("go", "build", "-buildvcs=false", "-ldflags=-s -w", "-o", static, "xtop")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	n.expect(n.start(build), 0)
	target := "node:" + n.running(testenv.AsNobody(exec.Command(n.toy())))
	record := func(xtop string, flags ...string) *exec.Cmd {
		return n.reach(n.program(xtop, append([]string{"record", target, "--probes", "cpu", "-d", "200ms", "-f", "-o", "a.xtop"}, flags...)...))
	}
	n.refuses(record(binary), 1, "dynamically linked", "--remote-binary")

	var first os.FileInfo
	for _, cmd := range []*exec.Cmd{record(static), record(binary, "--remote-binary", static)} {
		n.contains(n.expect(n.start(cmd), 0).stderr.String(), "of split on node")
		copies := n.files("home/.cache/xtop/bin/*")
		if len(copies) != 1 || n.read(strings.TrimPrefix(copies[0], n.dir)) != n.read("static") || n.summary("a.xtop").Truncated {
			t.Fatalf("the node has %v", copies)
		}
		info, _ := os.Stat(copies[0])
		if info.Mode().Perm() != 0o700 || first != nil && !os.SameFile(first, info) {
			t.Errorf("the copy has mode %v, or was sent twice", info.Mode())
		}
		first = info
	}
}
