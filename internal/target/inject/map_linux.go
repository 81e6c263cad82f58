//go:build amd64 || arm64

package inject

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"xtop/internal/fault"
	"xtop/internal/target"
)

const maxRegions = 4

// A mapFrame mirrors stub/map.c.
type mapFrame struct {
	Out, In struct {
		Name                                       [2]uint64
		Vector, Count, Control, ControlSize, Flags uint64
	}
	Vector          [2]uint64
	Message, Answer uint64
	ControlHeader   [2]uint64
	Files           [maxRegions + 2]int32
	Address         [24]byte
	Limit           unix.Timespec
	Regions         [maxRegions + 1]mapRegion
}

type mapRegion struct {
	Addr, Size                uint64
	Prot, Flags, File, Advice uint32
}

var mapCalls = append([]systemCall{
	{unix.SYS_SOCKET, "socket"}, {unix.SYS_CONNECT, "connect"}, {unix.SYS_SENDMSG, "sendmsg"}, {unix.SYS_RECVMSG, "recvmsg"},
	{unix.SYS_PPOLL, "ppoll"}, {unix.SYS_MMAP, "mmap"}, {unix.SYS_MUNMAP, "munmap"}, {unix.SYS_MADVISE, "madvise"},
	{unix.SYS_CLOSE, "close"}, {unix.SYS_RT_SIGPROCMASK, "rt_sigprocmask"}, {unix.SYS_RT_SIGPENDING, "rt_sigpending"},
	{unix.SYS_RT_SIGACTION, "rt_sigaction"}, {unix.SYS_RESTART_SYSCALL, "restart_syscall"},
}, resumeCalls...)

// Map makes the process map up to four regions, in order, and stops at the first that fails, with an error that wraps
// mmap's. It works in any program. It looks for a thread to borrow until ctx ends.
func Map(ctx context.Context, p *target.Process, regions ...Region) error {
	prog, err := readProgram(p)
	if err != nil {
		return err
	}
	defer prog.close()
	line, err := listen(p)
	if err != nil {
		return err
	}
	defer line.close()
	s := search{process: p, few: true}
	for nap := 200 * time.Microsecond; ; nap = min(2*nap, 20*time.Millisecond) {
		err = inTransfer
		for _, c := range s.candidates() {
			err = p.Stop(c.tid, func(t *target.Stopped) error { return prog.borrowToMap(threadOf(t), line, regions, time.Second) })
			if err == nil {
				return line.serve(regions)
			}
			if !passing(err) || errors.Is(err, stale) {
				return err
			}
		}
		if !p.Alive() {
			return target.ErrGone
		}
		if sleep(ctx, nap) != nil {
			return fmt.Errorf("pid %d has no thread to borrow: %w", p.PID, err)
		}
	}
}

// Park keeps a stopped thread from going on, even once it is no longer traced, until release is called, xtop dies
// or the limit has passed. Meanwhile Map can borrow it.
func Park(p *target.Process, t *target.Stopped, limit time.Duration) (release func(), _ error) {
	prog, err := readProgram(p)
	if err != nil {
		return nil, err
	}
	defer prog.close()
	line, err := listen(p)
	if err != nil {
		return nil, err
	}
	if err := prog.borrowToMap(threadOf(t), line, nil, limit); err != nil {
		line.close()
		return nil, err
	}
	return line.close, nil
}

func (prog *program) borrowToMap(t *thread, line *line, regions []Region, limit time.Duration) error {
	status, err := prog.process.Status(t.TID)
	if err != nil {
		return err
	}
	if err := checkThread(prog.process, t.TID, status, mapCalls); err != nil {
		return err
	}
	switch {
	case !prog.current():
		return stale
	case t.Signalled:
		return signalled
	case prog.inRestartableSequence(t):
		return inSequence
	case prog.onGoroutine(t):
		return smallStack
	case prog.restartsElsewhere(t):
		return inTransfer
	}
	entry, err := prog.placeStub(t.TID, mapStub, prog.lastingModules())
	if err != nil {
		return err
	}
	return t.divert(status, entry, func(addr uint64) []byte {
		f := newMapFrame(addr, regions)
		f.Message, f.Answer, f.Limit = line.greeting, line.answer, unix.NsecToTimespec(int64(limit))
		binary.LittleEndian.PutUint16(f.Address[:], unix.AF_UNIX)
		copy(f.Address[3:], line.name)
		return encode(f)
	}, ^uint64(0))
}

// newMapFrame returns a frame that will lie at addr.
func newMapFrame(addr uint64, regions []Region) *mapFrame {
	f := new(mapFrame)
	f.Out.Vector, f.Out.Count = addr+uint64(unsafe.Offsetof(f.Vector)), 1
	f.In = f.Out
	f.In.Control, f.In.ControlSize = addr+uint64(unsafe.Offsetof(f.ControlHeader)), uint64(unix.CmsgSpace(4*maxRegions))
	f.Vector = [2]uint64{addr + uint64(unsafe.Offsetof(f.Message)), wordSize}
	for i := range f.Files {
		f.Files[i] = -1
	}
	var files uint32
	for i, r := range regions {
		to := &f.Regions[:maxRegions][i]
		*to = mapRegion{r.Addr, r.Size, uint32(r.Prot), uint32(r.Flags), maxRegions, uint32(r.Advice)}
		if r.File != nil {
			to.File = files
			files++
		}
	}
	return f
}

// lastingModules returns the code that every program keeps. The vDSO comes first, since no other stub uses it.
func (prog *program) lastingModules() (found []*module) {
	for _, m := range prog.modules {
		if m.mapping.Path == "[vdso]" {
			found = slices.Insert(found, 0, prog.open(m))
		} else if m == prog.executable || loaderName.MatchString(m.name()) || libcName.MatchString(m.name()) {
			found = append(found, prog.open(m))
		}
	}
	return slices.DeleteFunc(found, func(m *module) bool { return m.elf == nil })
}

// A line is the socket through which a stub gets its files.
type line struct {
	process          *target.Process
	fd               int
	name             string
	greeting, answer uint64 // secrets, since anyone can see and use the name
}

func listen(p *target.Process) (*line, error) {
	l := &line{process: p, name: fmt.Sprintf("xtop-%016x", rand.Uint64()), greeting: rand.Uint64(), answer: rand.Uint64()}
	err := inNetworkOf(p, func() (err error) {
		l.fd, err = unix.Socket(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
		return err
	})
	if err != nil {
		return nil, err
	}
	if err = unix.Bind(l.fd, &unix.SockaddrUnix{Name: "@" + l.name}); err == nil {
		err = unix.Listen(l.fd, 16)
	}
	if err != nil {
		l.close()
		return nil, fmt.Errorf("listen for pid %d: %w", p.PID, err)
	}
	return l, nil
}

func (l *line) close() { _ = unix.Close(l.fd) }

// serve sends the stub its files, and returns its result.
func (l *line) serve(regions []Region) error {
	const limit, greetingLimit = 3 * time.Second, 500 * time.Millisecond
	var files []int
	for _, r := range regions {
		if r.File != nil {
			files = append(files, int(r.File.Fd()))
		}
	}
	var rights []byte
	if len(files) > 0 {
		rights = unix.UnixRights(files...)
	}
	for start := time.Now(); time.Since(start) < limit; {
		if !readable(l.fd, 20*time.Millisecond) && !l.process.Alive() {
			return target.ErrGone
		}
		conn, _, err := unix.Accept4(l.fd, unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK)
		if err != nil {
			continue
		}
		if greeting, ok := receive(conn, greetingLimit); !ok || greeting != l.greeting {
			_ = unix.Close(conn)
			continue
		}
		_ = unix.Sendmsg(conn, encode(l.answer), rights, nil, unix.MSG_NOSIGNAL)
		result, ok := receive(conn, limit)
		_ = unix.Close(conn)
		if ok && result != 0 {
			return fmt.Errorf("map memory in pid %d: %w", l.process.PID, unix.Errno(result))
		} else if ok {
			return nil
		}
		break
	}
	return fault.New("Check that it runs, has descriptors to spare and may use Unix sockets", "pid %d did not map memory when asked", l.process.PID)
}

func readable(fd int, limit time.Duration) bool {
	for end := time.Now().Add(limit); time.Now().Before(end); {
		if n, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, int(time.Until(end).Milliseconds())+1); n > 0 {
			return true
		}
	}
	return false
}

func receive(conn int, limit time.Duration) (uint64, bool) {
	var word [wordSize]byte
	readable(conn, limit)
	n, _ := unix.Read(conn, word[:])
	return binary.LittleEndian.Uint64(word[:]), n == wordSize
}
