//go:build unix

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
