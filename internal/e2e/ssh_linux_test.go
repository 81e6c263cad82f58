package e2e

import (
	"crypto/rand"
	"fmt"
	"net"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"xtop/internal/testenv"
)

// A node is a real sshd on loopback, which the test's ssh knows as "node", as "guarded" with prompts, and as "shared"
// through a control socket. It runs in a mount namespace with accounts of its own, where Nobody is called tester and has a
// home, a shell and a password.
type node struct {
	shell
	password string
}

func (s shell) startNode() node {
	s.Helper()
	testenv.Root(s)
	sshd, ssh := testenv.Tool(s, "/usr/sbin/sshd"), testenv.Tool(s, "ssh")
	n, address := node{s, rand.Text()}, s.freeAddress()
	_, port, _ := net.SplitHostPort(address)
	hash := s.output(testenv.Tool(s, "openssl"), "passwd", "-6", n.password)
	s.output("sh", "-ec", `mkdir -p bin home/bin; chown -R 65534 home; chmod 755 .
		ssh-keygen -q -t ed25519 -N "" -f host_key; ssh-keygen -q -t ed25519 -N "" -f user_key
		echo "node $(cat host_key.pub)" >known_hosts`)
	s.write("passwd", fmt.Sprintf("root:x:0:0::/:/bin/false\nsshd:x:1:1::/:/bin/false\ntester:x:65534:65534::%s:/bin/sh\n", s.path("home")))
	s.write("shadow", "tester:"+strings.TrimSpace(hash)+":20000::::::\n")
	s.write("sshd_config", fmt.Sprintf(`ListenAddress %[1]s
HostKey %[2]s/host_key
AuthorizedKeysFile %[2]s/user_key.pub
SetEnv PATH=%[2]s/home/bin:/usr/bin:/bin
StrictModes no
PidFile none
UsePAM no
`, address, s.dir))
	s.write("ssh_config", fmt.Sprintf(`Host shared
	ControlMaster auto
	ControlPath control
	ControlPersist 1
Host node shared
	HostKeyAlias node
	IdentityFile %[2]s/user_key
	UserKnownHostsFile %[2]s/known_hosts
	BatchMode yes
	RequestTTY force
	RemoteCommand tmux
Host guarded
	PreferredAuthentications password
	UserKnownHostsFile %[2]s/no_known_hosts
Host *
	HostName 127.0.0.1
	Port %[1]s
	User tester
	IdentitiesOnly yes
	IdentityAgent none
	GlobalKnownHostsFile /dev/null
`, port, s.dir))
	s.write("bin/ssh", fmt.Sprintf("#!/bin/sh\necho $$ >%[1]s/ssh.pid\nexec %[2]s -F %[1]s/ssh_config \"$@\"\n", s.dir, ssh))
	s.running(s.program("unshare", "--mount", "sh", "-ec", `mount -t tmpfs -o mode=755 none /run; mkdir /run/sshd
		mount --bind passwd /etc/passwd; mount --bind shadow /etc/shadow
		echo ready; exec "$0" -D -f "$PWD/sshd_config" -E sshd.log`, sshd))
	s.awaitPort(address)
	return n
}

// install gives the node an xtop of its own, after a login that is not quiet.
func (n node) install() {
	n.write("home/bin/xtop", fmt.Sprintf("#!/bin/sh\necho $$ >$HOME/xtop.pid\n[ \"$2\" ] || printf 'Welcome, with no newline'\nexec %s \"$@\"\n", binary))
}

// reach makes cmd use the test's ssh.
func (n node) reach(cmd *exec.Cmd) *exec.Cmd {
	cmd.Env = append(cmd.Env, "PATH="+n.path("bin")+":"+os.Getenv("PATH"))
	return cmd
}

func (n node) awaitDetached() {
	n.Helper()
	pid := n.awaitLine("home/xtop.pid")
	testenv.Eventually(n, "the node's xtop to end", func() bool { return !alive(pid) })
}

func (n node) signalSSH(signal syscall.Signal) {
	n.Helper()
	p, err := open(n.awaitLine("ssh.pid"))
	if err != nil || syscall.Kill(p.PID, signal) != nil {
		n.Fatalf("ssh is not running: %v", err)
	}
}

// output runs a program that must succeed.
func (s shell) output(program string, args ...string) string {
	s.Helper()
	return s.expect(s.start(s.program(program, args...)), 0).stdout.String()
}

func (s shell) freeAddress() string {
	s.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		s.Fatal(err)
	}
	defer listener.Close() //nolint:errcheck // never used
	return listener.Addr().String()
}

func (s shell) awaitPort(address string) {
	s.Helper()
	testenv.Eventually(s, "a server on "+address, func() bool {
		conn, err := net.Dial("tcp", address)
		return err == nil && conn.Close() == nil
	})
}

func TestAttachOverSSH(t *testing.T) {
	n := newShell(t).startNode()
	n.install()
	pid := n.running(testenv.AsNobody(exec.Command(n.toy())))
	screen := n.onTerminal(140, 30, n.reach(n.command("attach", "guarded:"+pid, "-F", "211")))
	screen.see("Are you sure")
	screen.press("yes\r")
	screen.see("password:")
	screen.press(n.password + "\r")
	screen.see("pid "+pid, "w60")
	screen.press("6")
	screen.see("211 Hz")

	screen.press(":time w10\r")
	screen.see("Timing w10")
	screen.press(":record part.xtop\r")
	n.awaitSamples("part.xtop", 1)

	n.signalSSH(syscall.SIGKILL)
	screen.see("the link to guarded dropped")
	n.awaitDetached()
	screen.press(":save all.xtop\r")
	n.awaitSamples("all.xtop", 1)
	screen.press("q")
	screen.leftInOrder(0)
	part, all := n.summary("part.xtop"), n.summary("all.xtop")
	if part.Truncated || all.Truncated || all.Samples <= part.Samples || !alive(pid) {
		t.Errorf("recorded %+v and saved %+v; the target is alive: %t", part, all, alive(pid))
	}
	n.contains(n.ok("report", "all.xtop", "--view", "top"), "spin")
}
