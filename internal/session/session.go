//go:build unix

package session

import (
	"context"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"xtop/internal/launch"
	"xtop/internal/stacks"
	"xtop/internal/target"
	"xtop/probes/procs"
	"xtop/recorder"
)

// Config describes a session.
type Config struct {
	Options
	// Name is what the recording calls the target.
	Name string
	// PID is the process to attach to, unless Cgroup is set or Command says what to start.
	PID     int
	Cgroup  *target.Cgroup
	Command *launch.Spec
	// Output takes the recording, and is closed with it. If it is nil, a nameless file in SpillDir does.
	Output   *os.File
	SpillDir string // empty for FindSpill's
	// Recording holds the labels, the copy and the limits of segments. The session fills in the rest.
	Recording recorder.Options
	// Tap, if set, gets the collectors' events too.
	Tap recorder.Sink
	// Veto, if set, is asked once the collectors have started. After an error, Command does not run.
	Veto func() error
}

// Job finds the processes that the configuration says to attach to.
func (c Config) Job() (*target.Job, error) {
	if c.Cgroup != nil {
		return target.NewCgroupJob(c.Cgroup)
	}
	return target.NewJob(c.PID)
}

// A Session is a job being recorded. Its methods are safe for concurrent use.
type Session struct {
	options  Options
	job      *target.Job
	writer   *recorder.Writer
	sink     *sink
	stacks   *stacks.Resolver
	released atomic.Bool     // the started command has begun
	command  *launch.Command // nil when attached
	program  string          // the started command's file
	inside

	stopWatching context.CancelFunc
	sampling     <-chan struct{}
	done         chan struct{}

	mu       sync.Mutex
	running  *collection // nil while suspended, and at the end
	finished bool
	// allowStops is set from a Suspend to its Resume.
	allowStops func()
}

// Start attaches to the job, or starts it, and collects until the job ends or Close is called.
func Start(ctx context.Context, config Config) (*Session, error) {
	s := &Session{options: config.Options, done: make(chan struct{})}
	s.prepareInside()
	if err := s.open(config); err != nil {
		if s.command != nil {
			s.command.Abandon()
		}
		s.closeLauncher()
		return nil, err
	}

	recording := s.masked(s.writer)
	watch := procs.Config{Job: s.job, Sink: recording, Forget: s.stacks.Forget}
	if s.command != nil {
		watch.RootStatus = s.command.Status
		watch.Held = func() bool { return !s.released.Load() }
	}
	watcher := procs.New(watch)
	s.sink = newSink(recording, config.Tap, watcher)
	s.connectInside(config.Output == nil)
	s.running = s.collect()
	s.sampling = s.running.sampling
	var watching context.Context
	watching, s.stopWatching = context.WithCancel(context.WithoutCancel(ctx))
	go func() {
		defer close(s.done)
		watcher.Run(watching)
		s.finish()
	}()

	if s.command != nil {
		if err := s.release(ctx, config.Veto); err != nil {
			_ = s.Close() // the recording holds nothing
			return nil, err
		}
	}
	return s, nil
}

func (s *Session) open(config Config) (err error) {
	if config.Command != nil {
		if s.command, err = launch.Hold(*config.Command, s.agentEnvironment()); err != nil {
			return err
		}
		config.PID, s.program = s.command.PID, config.Command.Path
	}
	if s.job, err = config.Job(); err != nil {
		return err
	}
	s.stacks = stacks.NewResolver()
	s.stacks.NoPython, s.stacks.NoSource = !s.options.wants(ProbePython) && len(s.options.Spans) == 0, s.options.NoSource || s.options.RecordsRequests()
	s.writer, err = createWriter(config, s.stacks)
	return err
}

func createWriter(config Config, resolver *stacks.Resolver) (w *recorder.Writer, err error) {
	file, spill := config.Output, Spill{Dir: config.SpillDir}
	if file == nil {
		if file, err = spill.Create(); err != nil {
			return nil, err
		}
	}
	host, _ := os.Hostname()
	o := config.Recording
	o.Host, o.Target, o.PID, o.MaxSize, o.Sources = host, config.Name, config.PID, config.MaxSize, resolver.Sources
	w, err = recorder.NewWriter(file, o)
	if err == nil && spill.Drawback != "" {
		text := fmt.Sprintf("The session's data is kept in %s, which is %s. --spill-dir moves it.", spill.Dir, spill.Drawback)
		w.Emit(&recorder.Notice{Time: recorder.Now(), Text: text})
	}
	return w, err
}

// release lets the started command run once its first instruction would be sampled.
func (s *Session) release(ctx context.Context, veto func() error) (err error) {
	select {
	case <-s.sampling:
		if veto != nil {
			err = veto()
		}
	case <-ctx.Done():
		err = fmt.Errorf("interrupted before the command began: %w", context.Cause(ctx))
	}
	if err != nil {
		s.finish()
		s.command.Abandon()
		return err
	}
	defer s.released.Store(true)
	return s.command.Release()
}

// finish stops the collectors for good.
func (s *Session) finish() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.finished = true
	s.detach()
}

// Done is closed once the whole job has ended and the collectors have handed in what they had.
func (s *Session) Done() <-chan struct{} { return s.done }

// After returns a channel that is closed d after sampling has begun, so that a slow start takes nothing from d.
func (s *Session) After(d time.Duration) <-chan struct{} {
	elapsed := make(chan struct{})
	go func() {
		<-s.sampling
		time.AfterFunc(d, func() { close(elapsed) })
	}()
	return elapsed
}

// PID returns the pid of the job's root.
func (s *Session) PID() int { return s.job.Root.PID }

// Command returns the command that the session started, or nil.
func (s *Session) Command() *launch.Command { return s.command }

// Writer returns the recording, for queries to follow.
func (s *Session) Writer() *recorder.Writer { return s.writer }

// Statuses returns the latest status of each probe that has given one, in the order of Probes.
func (s *Session) Statuses() []recorder.ProbeStatus { return s.sink.latest() }

// Close detaches from the job, which runs on, and completes the recording. It returns the recording's first error.
func (s *Session) Close() error {
	s.finish() // before the watcher, which then names the threads of the last samples
	s.stopWatching()
	<-s.done
	s.closeLauncher()
	err := s.writer.Close()
	s.stacks.Close() // last, for the writer names frames from the files that it holds open
	return err
}
