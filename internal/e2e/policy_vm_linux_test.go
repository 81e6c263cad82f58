//go:build vm

package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"xtop/internal/testenv"
)

const cgroupRoot = "/sys/fs/cgroup"

// newCgroup makes one that is removed when the test ends.
func (s shell) newCgroup(name string) string {
	dir := filepath.Join(cgroupRoot, name)
	s.must(os.Mkdir(dir, 0o755))
	s.Cleanup(func() { _ = os.Remove(dir) })
	return dir
}

// reader starts a shell in a cgroup. It answers a path with the file's first line, or "denied".
func (s shell) reader(cgroup string) oracle {
	o := s.oracle(s.program("sh", "-c", `echo ready; while read -r path; do read -r line 2>&- <"$path" || line=denied; echo "$line"; done`))
	testenv.Set(s, cgroup+"/cgroup.procs", fmt.Sprint(o.PID))
	return o
}

func TestLSMJudgesOnlyTheJobUntilXtopIsKilled(t *testing.T) {
	testenv.VM(t)
	s := newShell(t)
	s.write("secret", "key\n")
	s.write("secretary", "memo\n")
	s.must(os.Symlink("secret", s.path("link")))
	job, neighbour := s.reader(s.newCgroup("job")), s.reader(s.newCgroup("neighbour"))
	r := s.start(s.command("probe", "--lsm", s.example("deny_open"), "--set", "denied="+s.path("secret"), fmt.Sprint(job.PID)))
	testenv.Eventually(t, "a denial", func() bool {
		if !alive(fmt.Sprint(r.Process.Pid)) {
			s.expect(r, 0)
		}
		return job.ask("secret") == "denied"
	})
	got := []string{job.ask("link"), job.ask("secretary"), neighbour.ask("secret"), s.read("secret")}
	if fmt.Sprint(got) != "[denied memo key key\n]" {
		t.Errorf("the job's link and other file, and the file for a neighbour and for the root cgroup: %q", got)
	}
	s.must(r.Process.Kill())
	r.wait()
	job.await("secret", "key")
}

func TestLSMGivesACommandItsCgroup(t *testing.T) {
	testenv.VM(t)
	s := newShell(t)
	r := s.expect(s.start(s.command("probe", "--lsm", s.example("fail_writes"), "--", "dd", "if=/dev/zero", "of=written", "bs=1", "count=1000")), 1)
	s.contains(r.stderr.String(), "enforces the policy in "+cgroupRoot+"/xtop-job-", "error writing 'written': Input/output error")
	s.contains(r.stdout.String(), "failed=1")
	if left, _ := filepath.Glob(cgroupRoot + "/xtop-*"); len(s.read("written")) != 99 || len(left) > 0 {
		t.Errorf("%d bytes were written, and these cgroups are left: %v", len(s.read("written")), left)
	}
}

func TestLSMRefusesACgroupThatIsNotTheJobsAlone(t *testing.T) {
	testenv.VM(t)
	s := newShell(t)
	object := s.example("fail_writes")
	s.refuses(s.command("probe", "--lsm", object, s.sleeper()), 1, "root cgroup", "systemd-run")
	shared := s.newCgroup("shared")
	pid := fmt.Sprint(s.reader(shared).PID)
	s.refuses(s.program("sh", "-c", `echo $$ >"$1/cgroup.procs"; exec "$0" probe --lsm "$2" "$3"`, binary, shared, object, pid), 1, "holds xtop too")
	stranger := s.reader(shared)
	s.refuses(s.command("probe", "--lsm", object, pid), 1, fmt.Sprint("also holds pid ", stranger.PID), "--cgroup "+shared)
}

func TestLSMFollowsANewFileAndANewCgroup(t *testing.T) {
	testenv.VM(t)
	s := newShell(t)
	var doctor struct {
		Checks []struct{ Name, State string }
	}
	s.decode(s.ok("doctor", "--json"), &doctor)
	s.contains(fmt.Sprint(doctor), "{lsm ok}")

	compile := func(flags ...string) string {
		_, data := testenv.BPFObject(t, "lsm", flags...)
		s.write("new.o", string(data))
		s.must(os.Rename(s.path("new.o"), s.path("rules.o")))
		return "rules.o"
	}
	s.refuses(s.command("probe", "--lsm", compile(`-DHOOK="socket_sock_rcv_skb"`), "--", "touch", "ran"), 1, "was not started", "other processes")
	if len(s.files("ran")) > 0 {
		t.Error("the command ran without its policy")
	}

	s.write("file", "text\n")
	dir := s.newCgroup("service")
	first := s.reader(dir)
	r := s.start(s.program("sh", "-c", `exec "$0" probe --lsm "$1" "$2" 2>err`, binary, compile(`-DHOOK="task_setnice"`), dir))
	s.awaitLine("err")
	compile(`-DHOOK="file_open"`)
	first.await("file", "denied")
	testenv.Set(t, cgroupRoot+"/cgroup.procs", fmt.Sprint(first.PID))
	first.await("file", "text")
	s.must(exec.Command("sh", "-c", `rmdir "$0"; mkdir "$0"`, dir).Run())
	second := s.reader(dir)
	second.await("file", "denied")
	s.must(r.Process.Signal(syscall.SIGINT))
	s.expect(r, 0)
	if second.ask("file") != "text" || !strings.Contains(s.read("err"), "Swapped") {
		t.Errorf("the policy has outlived xtop, which said: %s", s.read("err"))
	}
}
