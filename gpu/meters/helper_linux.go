package meters

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"xtop/gpu/meters/internal/protocol"
	"xtop/internal/fault"
)

const helperName = "xtop-nvml"

// errHung reports a call into the driver that has not returned.
var errHung = errors.New("the NVIDIA driver did not answer")

// A helper is a running NVML helper. One goroutine uses it at a time.
type helper struct {
	protocol.Hello
	cmd      *exec.Cmd
	socket   *os.File
	messages chan json.RawMessage // closed when the helper's end is
	stopped  chan struct{}
	ended    chan struct{} // closed once the process is reaped
	stderr   firstBytes
}

// firstBytes keeps the start of what is written to it.
type firstBytes []byte

func (b *firstBytes) Write(p []byte) (int, error) {
	const limit = 300
	*b = append(*b, p[:min(len(p), limit-len(*b))]...)
	return len(p), nil
}

// startHelper starts the process. The caller greets it and, whatever comes of that, stops it.
func startHelper() (*helper, error) {
	cmd, err := helperCommand()
	if err != nil {
		return nil, err
	}
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, fmt.Errorf("start the NVML helper: %w", err)
	}
	ours, theirs := os.NewFile(uintptr(fds[0]), helperName), os.NewFile(uintptr(fds[1]), helperName)
	defer theirs.Close()
	h := &helper{cmd: cmd, socket: ours, messages: make(chan json.RawMessage), stopped: make(chan struct{}), ended: make(chan struct{})}
	cmd.Args = []string{helperName, helperFlag}
	cmd.Env = append(os.Environ(), "GOMAXPROCS=1", "LD_BIND_NOW=")
	cmd.ExtraFiles = append([]*os.File{theirs}, cmd.ExtraFiles...)
	cmd.Stderr, cmd.WaitDelay = &h.stderr, time.Second
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} // out of reach of Ctrl-C and Ctrl-Z
	if err := cmd.Start(); err != nil {
		ours.Close()
		if errors.Is(err, fs.ErrNotExist) { // of the program's loader
			return nil, fault.New("CPU views work. NVIDIA's driver needs a system with glibc.", "cannot start the NVML helper: no glibc loader")
		}
		return nil, fault.New("CPU views work.", "cannot start the NVML helper: %w", err)
	}
	go func() {
		_ = cmd.Wait() // the status is read from ProcessState
		close(h.ended)
	}()
	go h.listen()
	return h, nil
}

func (h *helper) listen() {
	defer close(h.messages)
	for in := json.NewDecoder(h.socket); ; {
		var message json.RawMessage
		if in.Decode(&message) != nil {
			return
		}
		select {
		case h.messages <- message:
		case <-h.stopped:
			return
		}
	}
}

// greet waits for NVML to start. After errHung it may be called again.
func (h *helper) greet(ctx context.Context, patience time.Duration) error {
	if err := h.receive(ctx, patience, &h.Hello); err != nil {
		return err
	}
	if h.Cause != "" {
		return fault.New(h.Remedy, "%s", h.Cause)
	}
	return nil
}

func (h *helper) ask(ctx context.Context, patience time.Duration, request protocol.Request) ([]protocol.State, error) {
	_ = json.NewEncoder(h.socket).Encode(request) // fails only if the helper has ended, which receive reports
	var reply protocol.Reply
	err := h.receive(ctx, patience, &reply)
	return reply.States, err
}

func (h *helper) receive(ctx context.Context, patience time.Duration, into any) error {
	// Ticks are counted, not time, so that a suspended xtop does not blame the driver when it wakes.
	const steps = 10
	ticker := time.NewTicker(patience / steps)
	defer ticker.Stop()
	messages, ended := h.messages, (<-chan struct{})(nil)
	for waited := 0; waited < steps; {
		select {
		case message, ok := <-messages:
			if ok {
				return json.Unmarshal(message, into)
			}
			messages, ended = nil, h.ended
		case <-ended:
			said, _, _ := strings.Cut(string(h.stderr), "\n")
			return fault.New(checkDriver, "the NVML helper ended (%s)", strings.TrimSuffix(h.cmd.ProcessState.String()+": "+said, ": "))
		case <-ticker.C:
			waited++
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return fault.New(checkDriver, "%w in %v", errHung, patience)
}

const checkDriver = "CPU views work. Check that nvidia-smi does."

// stop does not wait: a process inside a hung driver cannot be killed.
func (h *helper) stop() {
	close(h.stopped)
	h.socket.Close()
	_ = h.cmd.Process.Kill() // it may have ended
}
