package store

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"xtop/internal/testenv"
)

func filled(t *testing.T) (dir string, s *Store, h *history) {
	dir, h = filepath.Join(t.TempDir(), "new", "maps"), newHistory(3)
	s = must(Open(dir))
	h.steps(t, s, 2)
	return dir, s, h
}

func (h *history) reopens(t *testing.T, dir string) {
	t.Helper()
	s := must(Open(dir))
	if got := stateOf(s); !maps.Equal(got, h.now) || len(got) == 0 || s.Close() != nil {
		t.Errorf("got %q, want %q", got, h.now)
	}
}

func refused(t *testing.T, dir, want string) {
	t.Helper()
	if _, err := Open(dir); err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want %s", err, want)
	}
}

func TestAFolderHasOneUser(t *testing.T) {
	dir, s, h := filled(t)
	refused(t, dir, fmt.Sprintf("another xtop (pid %d) is using", os.Getpid()))
	h.steps(t, s, 1)
	must(0, s.Close())
	h.reopens(t, dir)
	if mode := must(os.Stat(filepath.Join(dir, nameOf(0, logKind)))).Mode(); mode != 0o600 {
		t.Errorf("the log's mode is %v", mode)
	}
}

func TestLinksAndOthersFilesAreRefused(t *testing.T) {
	dir, s, h := filled(t)
	must(0, s.Close())
	aside := filepath.Join(t.TempDir(), "aside")
	for _, name := range []string{nameOf(0, logKind), lockName} {
		path := filepath.Join(dir, name)
		must(0, os.Rename(path, aside))
		for want, put := range map[string]func() error{
			"is a link":           func() error { return os.Symlink(aside, path) },
			"is a hard link":      func() error { return os.Link(aside, path) },
			"is not a plain file": func() error { return syscall.Mkfifo(path, 0o600) },
			"anybody can write":   func() error { return errors.Join(os.WriteFile(path, nil, 0o600), os.Chmod(path, 0o666)) },
		} {
			must(0, put())
			refused(t, dir, want)
			must(0, os.Remove(path))
		}
		must(0, os.Rename(aside, path))
	}
	must(0, os.Symlink(dir, aside))
	refused(t, aside+"/", "is a link")
	h.reopens(t, dir)

	// A link where a new file is to go is replaced, not followed.
	victim := filepath.Join(t.TempDir(), "victim")
	must(0, errors.Join(os.WriteFile(victim, []byte("mine"), 0o600), os.Symlink(victim, filepath.Join(dir, unfinished))))
	s = must(Open(dir))
	s.due = 0
	if err := errors.Join(s.Compact(), s.Close()); err != nil || string(must(os.ReadFile(victim))) != "mine" {
		t.Errorf("the link was followed: %v", err)
	}

	testenv.Root(t)
	for _, path := range []string{dir, filepath.Join(dir, nameOf(1, snapshotKind))} {
		must(0, os.Chown(path, testenv.Nobody, -1))
		refused(t, dir, path+" belongs to user")
		must(0, os.Chown(path, 0, -1))
	}
	h.reopens(t, dir)
}

func TestAFullDiskLosesNothing(t *testing.T) {
	dir, s, h := filled(t)
	lift := testenv.LimitFileSize(t, uint32(s.length)+10)
	failed := errors.Join(h.step(s), h.step(s))
	if lift(); !errors.Is(failed, syscall.EFBIG) {
		t.Fatalf("got %v", failed)
	}
	must(0, errors.Join(s.Commit(), s.Close()))
	h.reopens(t, dir)
}

func TestARemovedLogIsNoticed(t *testing.T) {
	dir, s, h := filled(t)
	must(0, os.RemoveAll(dir))
	if err := errors.Join(h.step(s), h.step(s), s.Close()); err == nil || !strings.Contains(err.Error(), "has been removed") {
		t.Errorf("got %v", err)
	}
}
