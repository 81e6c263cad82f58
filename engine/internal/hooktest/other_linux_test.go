package hooktest

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"xtop/engine"
	"xtop/internal/testenv"
)

// roleVariable makes the test's program another xtop. Its value is "ROLE PID OBJECT FUNCTION...".
const roleVariable = "XTOP_TEST_HOOKER"

// playOtherXtop either hooks functions and prints their count for each line that it reads, or hooks and unhooks for ever.
func playOtherXtop(role string) {
	words := strings.Fields(role)
	r := newRig(must(engine.Attach(must(strconv.Atoi(words[1])))), words[2])
	hooks := r.everything(words[3:])
	if words[0] == "churn" {
		fmt.Println("ready")
		for {
			must(0, must(r.tryHook(hooks...)).Close())
		}
	}
	link := must(r.tryHook(hooks...))
	fmt.Println("ready")
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		if lines.Text() == "lapses" {
			fmt.Println(r.Lapses())
		} else {
			fmt.Println(r.tally(0).hits + link.Missed()<<40)
		}
	}
	os.Exit(0)
}

// everything hooks the entry and the return of functions, or of system calls whose names start with "sys_".
func (r rig) everything(names []string) (hooks []engine.Hook) {
	for _, name := range names {
		if call, ok := strings.CutPrefix(name, "sys_"); ok {
			hooks = append(hooks, r.at("system_call", engine.SyscallEnter, call, 2), r.at("system_call", engine.SyscallExit, call, 3))
		} else {
			hooks = append(hooks, r.at("count", engine.Entry, name, 0), r.at("count_result", engine.Return, name, 1))
		}
	}
	return hooks
}

// otherXtop starts one that has no privileges.
func otherXtop(t *testing.T, role string, pid int, functions ...string) *subject {
	t.Helper()
	cmd := exec.Command(shared("xtop", func(path string) {
		must(0, exec.Command("cp", must(os.Executable()), path).Run())
	}))
	cmd.Env = append(os.Environ(), fmt.Sprint(roleVariable, "=", role, " ", pid, " ", objectPath(t), " ", strings.Join(functions, " ")))
	return startCommand(t, cmd)
}

// expectRunning waits until the spinning threads of target.c have gone on.
func (s *subject) expectRunning() {
	s.t.Helper()
	before := s.do("spins")
	testenv.Eventually(s.t, "the target to go on", func() bool { return s.do("spins") > before })
}
