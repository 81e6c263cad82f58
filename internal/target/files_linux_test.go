package target_test

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"xtop/internal/target"
	"xtop/internal/testenv"
)

func filesOf(t *testing.T, cmd *exec.Cmd) *target.Files {
	t.Helper()
	p, err := target.Open(testenv.Start(t, cmd).PID)
	if err != nil {
		t.Fatal(err)
	}
	files, err := p.Files()
	if err != nil {
		t.Fatal(err)
	}
	return files
}

func textOf(files *target.Files, path string) (string, error) {
	f, err := files.Open(path)
	if err != nil {
		return "", err
	}
	defer f.Close()
	text, err := io.ReadAll(f)
	return string(text), err
}

func TestFilesAreOpenedWithTheOwnersRights(t *testing.T) {
	t.Parallel()
	testenv.Root(t)
	const team = 4242
	dir := testenv.Dir(t)
	at := func(name string) string { return filepath.Join(dir, name) }
	err := errors.Join(os.Mkdir(at("closed"), 0o700), os.Symlink(at("secret"), at("link")), syscall.Mkfifo(at("pipe"), 0o666))
	for name, mode := range map[string]os.FileMode{"open": 0o644, "secret": 0o600, "roots group": 0o640, "closed/open": 0o644, "team": 0o640, "nobody": 0o600} {
		err = errors.Join(err, os.WriteFile(at(name), []byte(name), mode))
	}
	if err = errors.Join(err, os.Chown(at("team"), 0, team), os.Chown(at("nobody"), testenv.Nobody, 0)); err != nil {
		t.Fatal(err)
	}
	const script = "echo ready; exec sleep 600"
	member := testenv.AsNobody(exec.Command("sh", "-c", script))
	member.SysProcAttr.Credential.Groups = []uint32{team}
	user := filesOf(t, member)
	weakRoot := filesOf(t, exec.Command(testenv.Tool(t, "setpriv"), "--bounding-set=-all", "--inh-caps=-all", "sh", "-c", script))
	root := filesOf(t, exec.Command("sh", "-c", script))
	for name, want := range map[string][3]bool{
		"open": {true, true, true}, "team": {true, true, true}, "nobody": {true, false, true}, "secret": {false, true, true},
		"link": {false, true, true}, "roots group": {false, true, true}, "closed/open": {false, true, true},
	} {
		for i, files := range []*target.Files{user, weakRoot, root} {
			if _, err := textOf(files, at(name)); (err == nil) != want[i] || err != nil && !errors.Is(err, fs.ErrPermission) {
				t.Errorf("owner %d opens %s: %v", i, name, err)
			}
		}
		if _, err := os.ReadFile(at(name)); err != nil {
			t.Errorf("xtop's own rights are not back: %v", err)
		}
	}
	for _, path := range []string{at("pipe"), dir, "/dev/null", "/proc/self/status", "/proc/self/root" + at("open")} {
		if _, err := textOf(root, path); err == nil {
			t.Errorf("%s passes for a file", path)
		}
	}
}

func TestFilesStayInTheProcesssRoot(t *testing.T) {
	t.Parallel()
	testenv.Root(t)
	program, outside := testenv.Compile(t, "gcc", "split/split.c", "-static"), filepath.Join(testenv.Dir(t), "outside")
	jail := filepath.Dir(program)
	err := errors.Join(os.WriteFile(outside, nil, 0o644), os.WriteFile(jail+"/inside", []byte("inside"), 0o644),
		os.Symlink("/inside", jail+"/near"), os.Symlink(outside, jail+"/far"))
	if err != nil {
		t.Fatal(err)
	}
	cmd := exec.Command("/" + filepath.Base(program))
	cmd.SysProcAttr, cmd.Dir = &syscall.SysProcAttr{Chroot: jail}, "/"
	files := filesOf(t, cmd)
	for path, want := range map[string]string{"/inside": "inside", "/near": "inside", "/../../inside": "inside", "/far": "", "/../../../../.." + outside: ""} {
		if text, err := textOf(files, path); text != want || (err == nil) != (want != "") {
			t.Errorf("%s holds %q, %v", path, text, err)
		}
	}
}
