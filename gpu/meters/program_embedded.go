//go:build linux && (amd64 || arm64) && !cgo && embedhelper

package meters

import (
	"errors"
	"os"
	"os/exec"
	"sync"

	"golang.org/x/sys/unix"

	"xtop/internal/fault"
)

func serve() {}

var helperFile = sync.OnceValues(func() (*os.File, error) {
	fd, err := unix.MemfdCreate(helperName, unix.MFD_CLOEXEC|unix.MFD_EXEC)
	if errors.Is(err, unix.EINVAL) { // before Linux 6.3 there is no flag, and all may be executed
		fd, err = unix.MemfdCreate(helperName, unix.MFD_CLOEXEC)
	}
	if err != nil {
		return nil, err
	}
	f := os.NewFile(uintptr(fd), helperName)
	if _, err := f.Write(helperImage); err != nil {
		f.Close()
		return nil, err
	}
	return f, nil
})

// helperCommand runs the embedded helper from memory, so it needs no directory that allows programs.
func helperCommand() (*exec.Cmd, error) {
	f, err := helperFile()
	if err != nil {
		return nil, fault.New("Where vm.memfd_noexec forbids it, build xtop with: go build", "cannot run the NVML helper from memory: %w", err)
	}
	cmd := exec.Command("/proc/self/fd/4") // the socket becomes 3
	cmd.ExtraFiles = []*os.File{f}
	return cmd, nil
}
