//go:build darwin || freebsd

package cputime

import (
	"time"

	"xtop/internal/target"
)

// Total returns the CPU time of all p's threads, with those that have ended.
func Total(p *target.Process) (time.Duration, error) {
	stat, err := p.Totals()
	return stat.CPU, err
}

// A reader reads one thread again and again.
type reader struct {
	process *target.Process
	tid     int
}

func newReader(p *target.Process, tid int) reader { return reader{p, tid} }

// Stat reads the thread's state.
func (r *reader) Stat() (target.Stat, error) { return r.process.Stat(r.tid) }

func (r *reader) close() {}

func (r *reader) clock() (time.Duration, error) {
	stat, err := r.Stat()
	return stat.CPU, err
}

// readStatement counts all time as the user's, since only perf events need it divided.
func readStatement(pid int) (statement, bool) {
	p, err := target.Open(pid)
	if err != nil {
		return statement{}, false
	}
	stat, err := p.Totals()
	return statement{parent: stat.PPID, started: p.Started().UnixMicro(), own: Usage{User: stat.CPU}, reaped: Usage{User: stat.Reaped}}, err == nil
}
