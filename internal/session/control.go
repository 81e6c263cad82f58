//go:build unix

package session

import (
	"syscall"
	"time"

	"xtop/internal/session/command"
	"xtop/internal/target"
)

// killAfter is how long a started command has to end by itself after SIGTERM.
const killAfter = 5 * time.Second

// Do carries out a view's command.
func (s *Session) Do(c command.Command) error {
	switch c := c.(type) {
	case command.Save:
		return s.writer.SaveAs(c.Path)
	case command.Record:
		return s.writer.Mirror(c.Path)
	case command.StopRecording:
		return s.writer.StopMirror()
	case command.Suspend:
		return s.suspend()
	case command.Resume:
		s.resume()
	default:
		return s.doInside(c)
	}
	return nil
}

func (s *Session) suspend() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.detach()
	if s.allowStops == nil {
		s.allowStops = target.HoldStops() // a thread that was slow to stop may outlast its collector
	}
	return s.writer.Flush()
}

func (s *Session) resume() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.allowStops == nil {
		return
	}
	s.allowStops()
	s.allowStops = nil
	if !s.finished {
		s.notice("Nothing was collected while xtop was suspended.")
		s.running = s.collect()
	}
}

// EndCommand ends the command that the session started, with its descendants. It leaves an attached job alone.
func (s *Session) EndCommand() {
	if s.command == nil {
		return
	}
	s.signalJob(syscall.SIGTERM)
	for start := time.Now(); time.Since(start) < 2*killAfter; time.Sleep(10 * time.Millisecond) {
		last := syscall.Signal(0)
		if time.Since(start) > killAfter {
			last = syscall.SIGKILL
		}
		if s.signalJob(last) == 0 {
			<-s.command.Ended()
			return
		}
	}
}

// signalJob sends a signal to the job's members, and returns how many there are.
func (s *Session) signalJob(signal syscall.Signal) int {
	pids := s.Running()
	for _, pid := range pids {
		_ = syscall.Kill(pid, signal) // it may have ended since
	}
	return len(pids)
}

// Running returns the pids of the job's members as they are now, also after Close.
func (s *Session) Running() []int {
	s.job.Refresh()
	var pids []int
	for _, p := range s.job.Processes() {
		pids = append(pids, p.PID)
	}
	return pids
}
