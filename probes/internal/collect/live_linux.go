package collect

import "xtop/internal/target"

// Live serves the reads that a snapshot's copy cannot from the running process, and notes that it had to.
type Live struct {
	Process *target.Process // nil once it has ended
	Used    bool
	Last    uint64 // the address of the last read
}

// ReadMemory implements unwind.Memory.
func (l *Live) ReadMemory(b []byte, addr uint64) (int, error) {
	if l.Process == nil {
		return 0, target.ErrGone
	}
	l.Used, l.Last = true, addr
	return l.Process.ReadHot(b, addr)
}

// A LiveThread is Live for a source that does not copy the stack under a signal handler's.
type LiveThread struct {
	Live
	TID int
}

// BlockedSignals implements unwind.Thread.
func (l *LiveThread) BlockedSignals() (mask uint64, ok bool) {
	status, err := l.Process.Status(l.TID)
	return status.Bits("SigBlk"), err == nil
}
