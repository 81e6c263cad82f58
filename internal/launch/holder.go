//go:build unix

package launch

import (
	"errors"
	"os"
	"os/signal"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"syscall"
)

// holdVariable marks a copy of xtop as a held command. Its value is "SOCKET:IGNORE_SIGINT:PATH".
const holdVariable = "XTOP_HOLD"

// interruptIgnored is read before anything in xtop asks for the signal. Shells start background jobs that way.
var interruptIgnored = signal.Ignored(syscall.SIGINT)

func init() {
	// An exec from any other thread would change that thread's id under the collectors.
	if os.Getenv(holdVariable) != "" {
		runtime.LockOSThread()
	}
}

// RunIfHeld never returns in a process that Hold started. Call it first in main.
func RunIfHeld() {
	fields := strings.SplitN(os.Getenv(holdVariable), ":", 3)
	if len(fields) != 3 {
		return
	}
	fd, err := strconv.Atoi(fields[0])
	if err != nil {
		return
	}
	path := fields[2]
	_ = os.Unsetenv(holdVariable)
	if fields[1] == "true" {
		signal.Ignore(syscall.SIGINT)
	}
	takeName(filepath.Base(path))
	syscall.CloseOnExec(fd)

	socket := os.NewFile(uintptr(fd), "hold")
	_, _ = socket.Write([]byte{0})
	if n, _ := socket.Read(make([]byte, 1)); n == 0 {
		os.Exit(1) // xtop has given up or died, and the command never began
	}
	err = syscall.Exec(path, os.Args, os.Environ())
	errno, _ := errors.AsType[syscall.Errno](err)
	_, _ = socket.Write([]byte{byte(errno)})
	os.Exit(127)
}
