package target

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"xtop/internal/testenv"
)

func TestOpenForGoesByModes(t *testing.T) {
	const stranger = 54321
	dir := testenv.Dir(t)
	for name, mode := range map[string]os.FileMode{"open/public": 0o644, "open/private": 0o600, "open/not-group": 0o604, "shut/public": 0o644} {
		path := filepath.Join(dir, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(name), 0o600), os.Chmod(path, mode)); err != nil {
			t.Fatal(err)
		}
	}
	if err := errors.Join(
		os.Chmod(dir+"/open", 0o755), os.Symlink("../shut/public", dir+"/open/to-shut"), os.Symlink("public", dir+"/open/to-public"),
		unix.Mkfifo(dir+"/open/pipe", 0o666),
	); err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		uid  int
		name string
		want error
	}{
		{stranger, "open/public", nil}, {stranger, "open/to-public", nil}, {os.Geteuid(), "open/private", nil},
		{stranger, "open/private", fs.ErrPermission}, {stranger, "open/not-group", fs.ErrPermission},
		{stranger, "shut/public", fs.ErrPermission}, {stranger, "open/to-shut", fs.ErrPermission},
		{stranger, "open/pipe", errNotRegular}, {os.Geteuid(), "open/pipe", errNotRegular}, {os.Geteuid(), "open", errNotRegular},
		{stranger, "open/none", fs.ErrNotExist},
	} {
		f, err := openFor(c.uid, filepath.Join(dir, c.name))
		if !errors.Is(err, c.want) {
			t.Errorf("%s for %d: %v, want %v", c.name, c.uid, err, c.want)
		}
		if err == nil {
			if text, _ := io.ReadAll(f); !bytes.HasPrefix(text, []byte("open/p")) {
				t.Errorf("%s holds %q", c.name, text)
			}
			f.Close()
		}
	}
}
