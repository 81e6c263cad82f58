package e2e

import (
	"io"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/charmbracelet/x/ansi"
	"github.com/charmbracelet/x/vt"
	"github.com/creack/pty"
	"golang.org/x/sys/unix"
)

// A terminal is an emulator with a program on it.
type terminal struct {
	shell
	cmd           *exec.Cmd
	master, slave *os.File
	modes         unix.Termios // before the program began

	mu     sync.Mutex
	screen *vt.Emulator
}

func (s shell) onTerminal(columns, rows int, cmd *exec.Cmd) *terminal {
	s.Helper()
	master, slave, err := pty.Open()
	if err != nil {
		s.Fatal(err)
	}
	t := &terminal{shell: s, cmd: cmd, master: pollable(s, master), slave: slave, screen: vt.NewEmulator(columns, rows)}
	s.Cleanup(func() {
		t.master.Close()
		slave.Close()
	})
	t.screen.RegisterCsiHandler('r', t.marginsBeyondTheScreen)
	t.resize(columns, rows)
	t.modes = t.currentModes()
	cmd.Stdin, cmd.Stdout, cmd.Stderr = slave, slave, slave
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	cmd.SysProcAttr.Setsid, cmd.SysProcAttr.Setctty = true, true
	if err := cmd.Start(); err != nil {
		s.Fatal(err)
	}
	go func() { _, _ = io.Copy(t, t.master) }()
	go func() { // the emulator's answers, which it waits to be rid of
		_, _ = io.Copy(t.master, t.screen)
		_, _ = io.Copy(io.Discard, t.screen)
	}()
	return t
}

// marginsBeyondTheScreen swallows the scroll region of a frame drawn before the window shrank. A real terminal clamps it;
// the emulator takes it, and panics at the next scroll.
func (t *terminal) marginsBeyondTheScreen(params ansi.Params) bool {
	bottom, _, _ := params.Param(1, 0)
	return bottom > t.screen.Height()
}

// pollable replaces a file with one that closes at once during a read, as the master must for a hang-up.
func pollable(s shell, f *os.File) *os.File {
	defer f.Close()
	fd, err := unix.FcntlInt(f.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err == nil {
		err = unix.SetNonblock(fd, true)
	}
	if err != nil {
		s.Fatal(err)
	}
	return os.NewFile(uintptr(fd), f.Name())
}

func (t *terminal) Write(b []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.screen.Write(b)
}

func (t *terminal) resize(columns, rows int) {
	t.Helper()
	t.mu.Lock()
	defer t.mu.Unlock()
	t.screen.Resize(columns, rows)
	if err := pty.Setsize(t.slave, &pty.Winsize{Cols: uint16(columns), Rows: uint16(rows)}); err != nil {
		t.Fatal(err)
	}
}

func (t *terminal) currentModes() unix.Termios {
	t.Helper()
	modes, err := unix.IoctlGetTermios(int(t.slave.Fd()), unix.TCGETS)
	if err != nil {
		t.Fatal(err)
	}
	return *modes
}

func (t *terminal) press(keys string) {
	t.Helper()
	if _, err := t.master.WriteString(keys); err != nil {
		t.Fatal(err)
	}
}

func (t *terminal) text() (text string, alternate bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.screen.String(), t.screen.IsAltScreen()
}

func (t *terminal) await(what string, done func(text string, alternate bool) bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !done(t.text()); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			text, _ := t.text()
			t.Fatalf("gave up waiting for %s on this screen:\n%s", what, text)
		}
	}
}

func (t *terminal) see(words ...string) {
	t.Helper()
	for _, word := range words {
		t.await(word, func(text string, _ bool) bool { return strings.Contains(text, word) })
	}
}

// leftInOrder waits for the program to end with that code, and checks that it left the terminal as it found it.
func (t *terminal) leftInOrder(code int) {
	t.Helper()
	_ = t.cmd.Wait()
	if got := t.cmd.ProcessState.ExitCode(); got != code {
		text, _ := t.text()
		t.Errorf("exit code %d, want %d:\n%s", got, code, text)
	}
	if modes := t.currentModes(); modes != t.modes {
		t.Errorf("terminal modes %+v, want %+v", modes, t.modes)
	}
	t.await("the ordinary screen", func(_ string, alternate bool) bool { return !alternate })
}
