//go:build unix

package deputy

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"xtop/internal/unwind"
)

// ErrLate reports a process that did not stop in time, or that the deputy has let go because xtop took too long.
const ErrLate = syscall.ETIMEDOUT

const (
	startPatience = 10 * time.Second
	pageSize      = 4 << 10
	keptPages     = 256
)

// A Client starts a deputy when it first needs one. It is safe for concurrent use.
type Client struct {
	// Patience is how long it waits for an answer.
	Patience time.Duration

	pid atomic.Int64

	mu    sync.Mutex
	conn  net.Conn // nil without a deputy
	holds map[int]*Hold
}

// A Hold is a process that stands still.
type Hold struct {
	client *Client
	pid    int
	users  int
	pages  map[uint64][]byte // spare a small read its two changes of process
}

// PID returns the deputy's, or 0.
func (c *Client) PID() int { return int(c.pid.Load()) }

// Hold stops a process until Release, unless check, which is called just before, says why not. Those who come while
// it stands still share the stop, so none can wait for another's.
func (c *Client) Hold(pid int, check func() error) (*Hold, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if h := c.holds[pid]; h != nil {
		h.users++
		return h, nil
	}
	err := check()
	if err == nil && c.conn == nil {
		if err = c.start(); err == nil {
			err = check()
		}
	}
	if err == nil {
		_, err = c.ask(request{kind: attach, pid: uint32(pid)}, nil, c.Patience)
	}
	if err != nil {
		return nil, err
	}
	c.holds[pid] = &Hold{client: c, pid: pid, users: 1, pages: map[uint64][]byte{}}
	return c.holds[pid], nil
}

// Release lets the process run on, once all who hold it have called it.
func (h *Hold) Release() {
	h.client.mu.Lock()
	defer h.client.mu.Unlock()
	if h.users--; h.users == 0 && h.client.holds[h.pid] == h {
		_, _ = h.ask(request{kind: detach}, nil) // a deputy that is not told is dismissed, and lets go all the same
		delete(h.client.holds, h.pid)
	}
}

// Registers reads those of one of the process's threads.
func (h *Hold) Registers(tid int) (regs unwind.Regs, err error) {
	h.client.mu.Lock()
	defer h.client.mu.Unlock()
	_, err = h.ask(request{kind: registers, at: uint64(tid)}, bytesOf(&regs))
	return regs, err
}

// Read fills b from addr. It returns the number of bytes read, and an error if that is not len(b).
func (h *Hold) Read(b []byte, addr uint64) (done int, err error) {
	h.client.mu.Lock()
	defer h.client.mu.Unlock()
	for done < len(b) && err == nil {
		var n int
		if at, rest := addr+uint64(done), b[done:]; len(b) < pageSize {
			n, err = h.readPage(rest, at)
		} else {
			n, err = h.read(rest[:min(len(rest), maxRead)], at)
		}
		done += n
	}
	return done, err
}

func (h *Hold) readPage(b []byte, addr uint64) (int, error) {
	start := addr &^ (pageSize - 1)
	page := h.pages[start]
	if page == nil {
		page = make([]byte, pageSize)
		if _, err := h.read(page, start); err != nil {
			return 0, err
		}
		if len(h.pages) < keptPages {
			h.pages[start] = page
		}
	}
	return copy(b, page[addr-start:]), nil
}

func (h *Hold) read(b []byte, addr uint64) (int, error) {
	n, err := h.ask(request{kind: read, at: addr, size: uint64(len(b))}, b)
	if err == nil && n < len(b) {
		err = syscall.EFAULT
	}
	return n, err
}

func (h *Hold) ask(r request, into []byte) (int, error) {
	if h.client.holds[h.pid] != h { // its deputy has been dismissed
		return 0, ErrLate
	}
	r.pid = uint32(h.pid)
	return h.client.ask(r, into, h.client.Patience)
}

// ask dismisses a deputy that does not answer. That one may be waiting for a thread deep in the kernel, and lets go
// and ends once it has stopped.
func (c *Client) ask(r request, into []byte, patience time.Duration) (int, error) {
	var a answer
	_ = c.conn.SetDeadline(time.Now().Add(patience))
	_, err := c.conn.Write(bytesOf(&r))
	if err == nil && r.kind != detach {
		_, err = io.ReadFull(c.conn, bytesOf(&a))
	}
	if err == nil && a.size > 0 {
		_, err = io.ReadFull(c.conn, into[:a.size])
	}
	if err != nil {
		c.conn.Close()
		c.conn, c.holds = nil, nil
		return 0, ErrLate
	}
	if a.errno != 0 {
		return int(a.size), syscall.Errno(a.errno)
	}
	return int(a.size), nil
}

func (c *Client) start() error {
	program, err := os.Executable()
	if err != nil {
		return fmt.Errorf("start the process that traces: %w", err)
	}
	// The kernel names a process after its file.
	if dir, err := os.MkdirTemp("", "xtop-"); err == nil {
		defer os.RemoveAll(dir) //nolint:errcheck // a temporary directory
		if alias := filepath.Join(dir, name); duplicate(program, alias) == nil && c.run(alias) == nil {
			return nil
		}
	}
	if err := c.run(program); err != nil {
		return fmt.Errorf("start the process that traces: %w", err)
	}
	return nil
}

func duplicate(program, alias string) error {
	if os.Link(program, alias) == nil {
		return nil
	}
	from, err := os.Open(program)
	if err != nil {
		return err
	}
	defer from.Close()
	to, err := os.OpenFile(alias, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o500)
	if err != nil {
		return err
	}
	_, err = io.Copy(to, from)
	return errors.Join(err, to.Close())
}

func (c *Client) run(program string) error {
	syscall.ForkLock.RLock() // no other child may inherit an end, or the deputy would not see xtop go
	pair, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	if err == nil {
		syscall.CloseOnExec(pair[0])
		syscall.CloseOnExec(pair[1])
	}
	syscall.ForkLock.RUnlock()
	if err != nil {
		return err
	}
	ours, theirs := os.NewFile(uintptr(pair[0]), "deputy"), os.NewFile(uintptr(pair[1]), "deputy")
	defer ours.Close()
	cmd := &exec.Cmd{Path: program, Args: []string{name, argument}, Dir: "/", Stdin: theirs, SysProcAttr: &syscall.SysProcAttr{Setsid: true}}
	err = cmd.Start()
	if theirs.Close(); err != nil {
		return err
	}
	go func() { _ = cmd.Wait() }()
	if c.conn, err = net.FileConn(ours); err != nil {
		return err
	}
	c.holds = map[int]*Hold{}
	c.pid.Store(int64(cmd.Process.Pid))
	_, err = c.ask(request{kind: hello}, nil, startPatience)
	return err
}
