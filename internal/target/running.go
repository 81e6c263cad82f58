//go:build unix

package target

import (
	"context"
	"errors"
	"os"
	"time"
)

// A Process is a running process. It is safe for concurrent use.
type Process struct {
	PID int
	// Migrant is set for a process that ran before it joined a cgroup's job, so that its CPU time is not all the job's.
	Migrant bool

	started uint64 // tells the process from a later one with its pid
	sys     system
}

// Alive reports whether any thread of the process still runs.
func (p *Process) Alive() bool { return p.liveThreads() > 0 }

// liveThreads counts the threads, with the first even if only that has ended. It is 0 once all have.
func (p *Process) liveThreads() int {
	stat, err := p.Stat(p.PID)
	if err != nil || stat.started != p.started || stat.Dead() && stat.Threads <= 1 {
		return 0
	}
	return max(1, stat.Threads)
}

// Info reads the process's name, command and rank as they are now.
func (p *Process) Info() (Info, error) {
	stat, err := p.Stat(p.PID)
	if err != nil {
		return Info{}, err
	}
	uid, command, environment := p.identity()
	return Info{PID: p.PID, PPID: stat.PPID, UID: uid, Name: stat.Name, Command: command, Rank: rank(environment)}, nil
}

var self = os.Getpid()

func (p *Process) pollExit(ctx context.Context) error {
	for p.Alive() {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(50 * time.Millisecond):
		}
	}
	return nil
}

var errNotRegular = errors.New("not a regular file")
