package ui

import (
	"context"
	"io"
	"os"
	"reflect"
	"strings"
	"sync"
	"testing"

	tea "charm.land/bubbletea/v2"
	"github.com/charmbracelet/x/term"
	"github.com/charmbracelet/x/vt"
	"github.com/creack/pty"

	"xtop/internal/testenv"
	"xtop/ui/internal/settings"
)

// A window is a terminal emulator on a pty.
type window struct {
	master, tty *os.File
	mu          sync.Mutex
	emulator    *vt.Emulator
}

func (w *window) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.emulator.Write(p)
}

func (w *window) waitFor(t *testing.T, what string, done func(*vt.Emulator) bool) {
	t.Helper()
	testenv.Eventually(t, what, func() bool {
		w.mu.Lock()
		defer w.mu.Unlock()
		return done(w.emulator)
	})
}

func (w *window) waitForText(t *testing.T, text string) {
	t.Helper()
	w.waitFor(t, text, func(e *vt.Emulator) bool { return strings.Contains(e.String(), text) })
}

func openWindow(t *testing.T) *window {
	master, tty, err := pty.Open()
	if err != nil {
		t.Skipf("needs a pty: %v", err)
	}
	t.Cleanup(func() {
		tty.Close()
		master.Close()
	})
	if err := pty.Setsize(tty, &pty.Winsize{Cols: 80, Rows: 24}); err != nil {
		t.Fatal(err)
	}
	w := &window{master: master, tty: tty, emulator: vt.NewEmulator(80, 24)}
	go func() { _, _ = io.Copy(w, master) }()
	go func() { _, _ = io.Copy(master, w.emulator) }()
	return w
}

func TestOnARealTerminal(t *testing.T) {
	for _, ending := range []string{"key", "context"} {
		t.Run(ending, func(t *testing.T) {
			w, job := openWindow(t), newTraining(t, 1).train(1)
			before, _ := term.GetState(w.tty.Fd())
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			m, ended := newModel(Config{Session: job.follow()}, look(t, settings.Flags{})), make(chan error)
			go func() {
				defer m.close()
				ended <- runProgram(ctx, m, tea.WithInput(w.tty), tea.WithOutput(w.tty), tea.WithEnvironment([]string{"TERM=xterm-256color"}))
			}()
			w.waitForText(t, "200 samples")
			job.train(1)
			w.waitForText(t, "400 samples")
			_, _ = w.master.WriteString("\x1b[B\r")
			w.waitForText(t, "all › _start")
			_, _ = w.master.WriteString("\x1b[<0;26;3M\x1b[<0;26;3m") // a click on the third tab
			w.waitForText(t, "> "+gemm)

			if ending == "key" {
				_, _ = w.master.WriteString("q")
			} else {
				cancel()
			}
			if err := <-ended; err != nil {
				t.Error(err)
			}
			w.waitFor(t, "the main screen and the cursor", func(e *vt.Emulator) bool { return !e.IsAltScreen() && !e.CursorHidden() })
			if after, _ := term.GetState(w.tty.Fd()); !reflect.DeepEqual(before, after) {
				t.Errorf("the terminal's modes went from %+v to %+v", before, after)
			}
		})
	}
}
