package hooktest

import (
	"testing"

	"golang.org/x/sys/unix"

	"xtop/internal/a64"
	"xtop/internal/target"
)

// step refuses a system call, which may block, and an atomic sequence, which would never succeed.
func step(t *testing.T, p *target.Process, s *target.Stopped) bool {
	var word [a64.Size]byte
	_, _ = p.ReadMemory(word[:], s.Raw.Pc)
	if opens, _ := a64.At(word[:]).Exclusive(); opens || s.InCall() {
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
