//go:build amd64 || arm64

package inject

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"path"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"xtop/internal/fault"
	"xtop/internal/format"
	"xtop/internal/target"
)

// A mailbox is the memory that the stub maps, at an address of our choice, to take a library and give its result.
type mailbox struct {
	prog              *program
	addr, size, nonce uint64
}

func (prog *program) newMailbox(lib Library) *mailbox {
	return &mailbox{prog: prog, addr: FreeAddress(prog.mappings), size: imageAt + uint64(len(lib.Image)), nonce: rand.Uint64() | 1}
}

var errExpired = errors.New("it stopped waiting for the library")

// exchange hands the library to the stub and waits for the result.
func (box *mailbox) exchange(ctx context.Context, lib Library) error {
	const mappingLimit = 10 * time.Second
	p := box.prog.process
	start, delivered := time.Now(), false
	for nap := 100 * time.Microsecond; ; nap = min(2*nap, 5*time.Millisecond) {
		var r reply
		_, _ = binary.Decode(box.prog.read(box.addr, deliveredAt), binary.LittleEndian, &r)
		switch {
		case r.Nonce == box.nonce && r.Outcome != pending:
			// The outcome is written last, but the copy may have read the rest before it.
			_, _ = binary.Decode(box.prog.read(box.addr, deliveredAt), binary.LittleEndian, &r)
			return r.result(p, lib)
		case r.Nonce == box.nonce && !delivered:
			delivered = box.deliver(lib) == nil
		case !p.Alive():
			return target.ErrGone
		case !box.prog.current():
			return stale
		case r.Nonce != box.nonce && time.Since(start) > mappingLimit:
			return fault.New("Check that it is running and below its memory limits", "pid %d did not map memory for %s", p.PID, lib.Name)
		}
		if err := sleep(ctx, nap); err != nil {
			return fmt.Errorf("wait for pid %d to load %s: %w", p.PID, lib.Name, err)
		}
	}
}

func (box *mailbox) deliver(lib Library) error {
	prog := box.prog
	o := order{Dlopen: prog.dlopen, Dlsym: prog.dlsym, Dlerror: prog.dlerror, Blocked: prog.blockable(), ImageSize: uint64(len(lib.Image))}
	copy(o.Name[:], lib.Name)
	copy(o.Entry[:], lib.Entry)
	copy(o.ThreadSelf[:], "/proc/thread-self")
	copy(o.Path[:], "/proc/")
	directory := "/fd/./"
	for bit := range 32 {
		directory += [...]string{"/", "./"}[box.nonce>>(32+bit)&1]
	}
	copy(o.Directory[:], directory)

	tid, _ := strconv.Atoi(path.Base(prog.process.Path("")))
	if err := write(tid, box.addr+imageAt, lib.Image); err != nil {
		return err
	}
	if err := write(tid, box.addr+orderAt, encode(&o)); err != nil {
		return err
	}
	return write(tid, box.addr+deliveredAt, []byte{1})
}

func (r *reply) result(p *target.Process, lib Library) error {
	errno := unix.Errno(-r.Code)
	message := unix.ByteSliceToString(r.Message[:])
	if _, rest, ok := strings.Cut(message, ": "); ok && strings.HasPrefix(message, "/proc/") {
		message = rest // the path means nothing to the user
	}
	if message = format.Text(message); message == "" {
		message = "its C library gives no reason"
	}
	switch r.Outcome {
	case called:
		if r.Code == 0 {
			return nil
		}
		return fmt.Errorf("start %s in pid %d: %w", lib.Name, p.PID, EntryError(r.Code))
	case expired:
		return errExpired
	case noThread:
		return fault.New("Raise its limit on threads or memory", "pid %d cannot start a thread to load %s: %w", p.PID, lib.Name, errno)
	case noProc:
		return fault.New("Mount /proc where it runs", "pid %d cannot load %s without /proc/thread-self: %w", p.PID, lib.Name, errno)
	case noMemfd:
		return fault.New("Check its limits and its seccomp profile", "pid %d cannot make a memory file for %s: %w", p.PID, lib.Name, errno)
	case noLibrary:
		return fmt.Errorf("load %s in pid %d: %s", lib.Name, p.PID, message)
	case noEntry:
		return fmt.Errorf("find %s of %s in pid %d: %s", lib.Entry, lib.Name, p.PID, message)
	}
	return fmt.Errorf("pid %d gave a malformed reply", p.PID)
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(d):
		return nil
	}
}
