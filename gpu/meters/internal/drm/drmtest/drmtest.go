// Package drmtest writes the files that the kernel's GPU drivers would show.
package drmtest

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"testing"
)

// A Tree is a folder with sys and proc in it.
type Tree struct {
	tb   testing.TB
	Root string
}

// New returns an empty Tree.
func New(tb testing.TB) Tree { return Tree{tb, tb.TempDir()} }

func (t Tree) create(name string, with func(path string) error) {
	t.tb.Helper()
	path := filepath.Join(t.Root, name)
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), with(path)); err != nil && !errors.Is(err, fs.ErrExist) {
		t.tb.Fatal(err)
	}
}

func (t Tree) write(name, text string) {
	t.create(name, func(path string) error { return os.WriteFile(path, []byte(text), 0o644) })
}

// Link makes a symbolic link.
func (t Tree) Link(name, to string) {
	t.create(name, func(path string) error { return os.Symlink(to, path) })
}

// Card adds or changes a card. files are pairs of a path below it and a value.
func (t Tree) Card(name, driver, slot string, files ...string) {
	device, dir := filepath.Join("sys/devices", slot), filepath.Join("sys/class/drm", name)
	t.Link(filepath.Join(device, "driver"), "../../bus/pci/drivers/"+driver)
	t.Link(filepath.Join(dir, "device"), filepath.Join(t.Root, device))
	for ; len(files) >= 2; files = files[2:] {
		t.write(filepath.Join(dir, files[0]), files[1]+"\n")
	}
}

// Client gives a process a descriptor of a card, with those lines of usage.
func (t Tree) Client(pid, fd int, slot string, id int, usage string) {
	t.Link(fmt.Sprintf("proc/%d/fd/%d", pid, fd), "/dev/dri/renderD128")
	t.write(fmt.Sprintf("proc/%d/fdinfo/%d", pid, fd), fmt.Sprintf("pos:\t0\nflags:\t0100002\ndrm-client-id:\t%d\ndrm-pdev:\t%s\n%s", id, slot, usage))
}
