package remote

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"xtop/internal/testenv"
)

// runBootstrap sends a stand-in for xtop, which says where it was put, and returns the last line.
func runBootstrap(t *testing.T, shell []string, home, temp string, short int) (last string, sent bool) {
	t.Helper()
	const program = "#!/bin/sh\nif [ \"$2\" ]; then echo " + Protocol + "; else pwd -P; fi\n"
	cmd := exec.Command(testenv.Tool(t, shell[0]), append(shell[1:], "-c", bootstrap)...)
	cmd.Env = []string{"PATH=/usr/bin:/bin", "HOME=" + home, "TMPDIR=" + temp}
	cmd.Stdin = strings.NewReader(fmt.Sprintf("%d 1234\n%s", len(program)+short, program))
	out, _ := cmd.Output()
	lines := strings.Split(strings.TrimSpace(string(out)), "\n")
	return lines[len(lines)-1], strings.Contains(string(out), marker+"send")
}

func TestTheCopyGoesWhereOnlyItsOwnerCanWrite(t *testing.T) {
	for _, shell := range [][]string{{"sh"}, {"bash"}, {"busybox", "sh"}} {
		home, temp := t.TempDir(), t.TempDir()
		cache := filepath.Join(home, ".cache/xtop/bin")
		if last, _ := runBootstrap(t, shell, home, temp, 1); !strings.HasPrefix(last, marker+"failed") {
			t.Errorf("%s: a copy that was cut short gave %q", shell, last)
		}
		for _, wantSent := range []bool{true, false} {
			if place, sent := runBootstrap(t, shell, home, temp, 0); place != cache || sent != wantSent {
				t.Errorf("%s: ran in %s, sent: %t", shell, place, sent)
			}
		}
		spoilers := []func() error{
			func() error { return os.Chmod(cache, 0o770) },
			func() error { _ = os.RemoveAll(cache); return os.Symlink(t.TempDir(), cache) },
		}
		if os.Geteuid() == 0 {
			spoilers = append(spoilers, func() error {
				_, _ = os.Remove(cache), os.Mkdir(cache, 0o700)
				return os.Chown(cache, testenv.Nobody, testenv.Nobody)
			})
		}
		for i, spoil := range spoilers {
			if err := spoil(); err != nil {
				t.Fatal(err)
			}
			place, sent := runBootstrap(t, shell, home, temp, 0)
			if left, _ := os.ReadDir(temp); filepath.Dir(place) != temp || !sent || len(left) > 0 {
				t.Errorf("%s, case %d: ran in %s, sent: %t, and left %v", shell, i, place, sent, left)
			}
		}
	}
}

func TestWhichProgramIsSent(t *testing.T) {
	static, dynamic := testenv.Tool(t, "busybox"), testenv.Tool(t, "bash")
	here, err := exec.Command("uname", "-sm").Output()
	if err != nil {
		t.Fatal(err)
	}
	same, other := strings.TrimSpace(string(here)), "Linux aarch64"
	if same == other {
		other = "Linux x86_64"
	}
	for _, c := range []struct{ platform, self, given, want string }{
		{same, static, dynamic, static},
		{same, dynamic, static, static},
		{same, dynamic, "", "dynamically linked"},
		{other, static, "", "another processor"},
		{other, static, static, "another processor"},
		{same, dynamic, "bootstrap.sh", "not a Linux program"},
		{same, dynamic, ".", "no such file"},
		{"Darwin arm64", static, static, "none can be copied"},
	} {
		p, err := chooseProgram("node", c.platform, c.self, c.given)
		if err == nil {
			p.Close()
		}
		if err == nil && p.Name() != c.want || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("%+v: got %+v, %v", c, p, err)
		}
	}
}
