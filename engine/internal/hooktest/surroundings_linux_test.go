package hooktest

import (
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"xtop/engine"
	"xtop/internal/target"
	"xtop/internal/testenv"
)

// An exec waits for the tracer to collect the threads that it ends, and meanwhile keeps any other from being traced.
func TestExecDuringAStopOfAllThreads(t *testing.T) {
	t.Parallel()
	s := start(t, "static")
	p := must(target.Open(s.PID))
	done := make(chan struct{})
	var stopper sync.WaitGroup
	defer stopper.Wait()
	defer close(done)
	stopper.Go(func() {
		for {
			select {
			case <-done:
				return
			case <-time.After(time.Millisecond):
				_ = p.StopAll(&target.Halt{Each: func(*target.Stopped) error { return nil }, All: func() error { return nil }, Patience: 20 * time.Millisecond})
			}
		}
	})
	for range 15 {
		s.do("idle", 50, 0)
		s.do("recurse", 1)
		fmt.Fprintln(s.input, "exec")
		if line := s.Line(t); line != "ready" {
			t.Fatalf("got %q from the new program", line)
		}
	}
}

func TestContainedProcess(t *testing.T) {
	t.Parallel()
	testenv.Root(t)
	cmd := exec.Command(program(t, "glibc"))
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWPID | unix.CLONE_NEWNET | unix.CLONE_NEWNS | unix.CLONE_NEWIPC}
	input := must(cmd.StdinPipe())
	s := &subject{testenv.Start(t, cmd), t, input}
	r := attach(t, s.PID)
	r.hook(t, r.at("check_id", engine.Entry, "identify", 0))
	s.do("identify", 5)
	r.expect(t, 0, 15)
}

func TestUnfitProcessesAreRefused(t *testing.T) {
	t.Parallel()
	for _, command := range []string{"lock", "confine"} {
		cmd := exec.Command(program(t, "static"))
		input := must(cmd.StdinPipe())
		s := &subject{testenv.Start(t, cmd), t, input}
		if s.do(command, 1) != 0 {
			t.Logf("the target may not %s itself", command)
			continue
		}
		r := attach(t, s.PID)
		if _, err := r.tryHook(r.at("count", engine.Entry, "work", 0)); !errors.Is(err, errors.ErrUnsupported) {
			t.Errorf("%s: got %v, want a refusal", command, err)
		}
		s.do("recurse", 5)
		expectPristine(t, s.PID)
	}
}

func TestTransfersAreNotCutShort(t *testing.T) {
	t.Parallel()
	s := start(t, "glibc")
	r := attach(t, s.PID)
	first := r.hook(t, r.at("count", engine.Entry, "recurse", 0))
	path := filepath.Join(testenv.Dir(t), "pipe")
	must(0, errors.Join(unix.Mkfifo(path, 0), os.Chmod(path, 0o666)))
	fmt.Fprintln(s.input, "flood 1", path)
	pipe, p := must(os.Open(path)), must(target.Open(s.PID))
	defer pipe.Close()
	testenv.Eventually(t, "the pipe to fill", func() bool { return must(p.Blocked(s.PID)).InTransfer() })
	closeOrFail(t, first)
	expectPristine(t, s.PID)
	link := must(r.Hook(r.at("count", engine.Entry, "work", 0)))
	if places := link.Places(); len(places) != 1 || !errors.Is(places[0].Err, target.ErrInTransfer) {
		t.Errorf("got %v, want the transfer as the reason", places)
	}
	must(unix.FcntlInt(pipe.Fd(), unix.F_SETPIPE_SZ, 1<<20)) // a writer that runs on between two waits looks like any other
	if n := must(io.Copy(io.Discard, pipe)); s.Line(t) != "1048576" || n != 1<<20 {
		t.Errorf("the write was cut short at %d bytes", n)
	}
	testenv.Eventually(t, "the hook to be put in", func() bool { return placedIn(link, s.PID) })
}

// On some kernels the vDSO's section headers reach the end of its last page. This one's is made so.
func TestStaticProgramWithNoPadding(t *testing.T) {
	t.Parallel()
	s := start(t, "static")
	p := must(target.Open(s.PID))
	memory := must(os.OpenFile(p.Path("mem"), os.O_RDWR, 0))
	defer memory.Close()
	for _, m := range must(p.Mappings()) {
		if m.Exec && m.Inode != 0 {
			must(memory.WriteAt([]byte{0xf4}, int64(m.End-1))) // as good as code, to xtop
		} else if m.Path == "[vdso]" {
			var header elf.Header64
			image := make([]byte, m.End-m.Start)
			must(memory.ReadAt(image, int64(m.Start)))
			must(binary.Decode(image, binary.LittleEndian, &header))
			sections := image[header.Shoff:][:header.Shnum*header.Shentsize]
			header.Shoff = uint64(len(image) - len(sections))
			copy(image[header.Shoff:], sections)
			must(binary.Encode(image, binary.LittleEndian, header))
			must(memory.WriteAt(image, int64(m.Start)))
		}
	}
	for range 2 { // the second finds the stub in place
		r := attach(t, s.PID)
		r.hook(t, r.around("work", 0)...)
		s.do("call", 2, 10)
		r.expect(t, 1, 20)
		closeOrFail(t, r)
	}
}
