package hooktest

import (
	"fmt"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"xtop/engine"
	"xtop/internal/target"
	"xtop/internal/testenv"
)

// step refuses a system call, which may block, and pushf, which would show the trap flag.
func step(t *testing.T, p *target.Process, s *target.Stopped) bool {
	var word [2]byte
	if _, _ = p.ReadMemory(word[:], s.Raw.Rip); word == [2]byte{0x0f, 0x05} || word[0] == 0x9c || int64(s.Raw.Orig_rax) >= 0 {
		return false
	}
	var status unix.WaitStatus
	must(0, unix.PtraceSingleStep(s.TID))
	must(unix.Wait4(s.TID, &status, unix.WALL, nil))
	if must(0, unix.PtraceGetRegs(s.TID, &s.Raw)); status.StopSignal() != unix.SIGTRAP {
		t.Errorf("a step ended with status %#x", status)
	}
	return true
}

// The test writes what the kernel does for a uprobe, since some kernels put none on patched code.
func TestPatchGivesWayToAnotherToolsUprobe(t *testing.T) {
	t.Parallel()
	const breakpoint, jump = 0xcc, 0xe9
	s := start(t, "glibc")
	r := attach(t, s.PID)
	memory := must(os.OpenFile(fmt.Sprint("/proc/", s.PID, "/mem"), os.O_RDWR, 0))
	defer memory.Close()
	link := r.hook(t, r.at("count", engine.Entry, "recurse", 0))
	addr := int64(link.Places()[0].Addr)
	code := func() (b [5]byte) {
		must(memory.ReadAt(b[:], addr))
		return b
	}
	closeOrFail(t, link)
	original := code()
	r.hook(t, r.at("count", engine.Entry, "recurse", 0))

	must(memory.WriteAt(original[:1], addr)) // one has come and gone
	testenv.Eventually(t, "the jump to be mended", func() bool { return code()[0] == jump })
	s.do("recurse", 9)
	r.expect(t, 0, 10)

	must(memory.WriteAt([]byte{breakpoint}, addr))
	testenv.Eventually(t, "the code behind the breakpoint to be restored", func() bool {
		return code() == [5]byte(append([]byte{breakpoint}, original[1:]...))
	})
	closeOrFail(t, r)
	must(memory.WriteAt(original[:1], addr))
	expectPristine(t, s.PID)
}
