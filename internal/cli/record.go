//go:build unix

package cli

import (
	"cmp"
	"context"
	"errors"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"xtop/internal/beat"
	"xtop/internal/cluster"
	"xtop/internal/fault"
	"xtop/internal/session"
	"xtop/internal/session/command"
	"xtop/recorder"
)

func recordCommand() *cobra.Command {
	var collect collectFlags
	var flags recordFlags
	cmd := &cobra.Command{
		Use:   "record [flags] (PID | HOST:PID | -- COMMAND...)",
		Short: "Record a process or a command to a file, without a screen",
		Long: "Record a process or a command, with its children, until they end, -d runs out or Ctrl-C is pressed.\n" +
			"A started command keeps its standard streams, and xtop exits with its status.",
		Example: "  xtop record -d 30s 48213\n  xtop record -o run.xtop -- python train.py\n" +
			"  srun xtop record -o runs/ -- python train.py\n  xtop record -o /var/log/xtop/ --rotate 10m --metrics 9464 nginx",
		GroupID:           groupLive,
		Args:              oneTarget,
		ValidArgsFunction: completeProcesses,
		RunE: func(cmd *cobra.Command, args []string) error {
			config, err := collect.config()
			if err != nil {
				return err
			}
			if target, ok := remoteTarget(args[0]); ok && cmd.ArgsLenAtDash() < 0 {
				return newRemoteSession(cmd, target, config.SpillDir, config.MaxSize).record(cmd.Context(), &flags)
			}
			if cmd.ArgsLenAtDash() == 0 {
				err = aimAtCommand(&config, args)
			} else {
				err = aimAtProcess(&config, args[0])
			}
			if err != nil {
				return err
			}
			return flags.record(cmd.Context(), config)
		},
	}
	flags.addTo(cmd)
	collect.addTo(cmd)
	addRemoteFlags(cmd)
	return cmd
}

func oneTarget(cmd *cobra.Command, args []string) error {
	if dash := cmd.ArgsLenAtDash(); dash == 0 && len(args) > 0 || dash < 0 && len(args) == 1 {
		return nil
	}
	return usagef("%s takes a pid or a process name, or -- and a command", cmd.Name())
}

// A recording is one run of record.
type recording struct {
	*session.Session
	signalled context.Context
	timeUp    <-chan struct{} // nil without -d
	failed    <-chan struct{} // a reason of the caller's to stop; may be nil
	warned    string          // what has been said of the timed functions
	expired   bool
	file      *output // nil once it is settled
}

func (f *recordFlags) record(parent context.Context, config session.Config) error {
	d, err := f.prepare(cluster.Find(os.Getenv), config.MaxSize)
	if err != nil {
		return err
	}
	defer d.close()
	ctx, stop := untilSignal(parent)
	defer stop()
	host, _ := os.Hostname()
	if err := d.open(config.Name, host); err != nil {
		return err
	}
	config.Output, config.Recording, config.MaxSize = d.direct, d.options, d.options.MaxSize
	s, err := session.Start(ctx, config)
	if err != nil {
		return d.settle(err)
	}
	r := &recording{Session: s, signalled: ctx, file: d.file}
	if f.duration > 0 {
		r.timeUp = s.After(f.duration)
	}

	failure := d.publish(s.Writer())
	progress := showRecording(s, config, d)
	if failure == nil {
		failure = r.collect()
	}
	elapsed := progress.stop()
	failure = cmp.Or(s.Close(), failure, r.settle())
	d.close()
	if s.Command() != nil {
		return r.finishCommand(failure, func() error {
			r.warnOfVariables(config.Options)
			summarise(os.Stderr, s, config, d, elapsed, r.warned)
			return nil
		})
	}
	if failure == nil {
		summarise(os.Stderr, s, config, d, elapsed, r.warned)
	}
	if failure == nil && len(config.Funcs) > 0 && !s.HookedFunctions() {
		return fault.New("The recording holds the other probes' data", "no function of --func was timed")
	}
	return cmp.Or(failure, unfollowed(config.Options, s.Statuses()))
}

// collect waits for a reason to stop.
func (r *recording) collect() error {
	jobControl := make(chan os.Signal, 2)
	signal.Notify(jobControl, syscall.SIGTSTP, syscall.SIGCONT)
	defer signal.Stop(jobControl)
	for {
		select {
		case <-r.Done():
			return nil
		case <-r.signalled.Done():
			return nil
		case <-r.failed:
			return nil
		case <-r.timeUp:
			r.expired = true
			return nil
		case <-beat.After(500 * time.Millisecond):
			if err := cmp.Or(r.Writer().Err(), r.settle()); err != nil {
				return err
			}
			r.warnOfFunctions()
		case s := <-jobControl:
			r.obey(s)
		}
	}
}

// warnOfFunctions spares the user the wait for the summary, when a name is misspelt.
func (r *recording) warnOfFunctions() {
	for _, status := range r.Statuses() {
		short := status.State == recorder.ProbeDegraded || status.State == recorder.ProbeUnavailable
		if status.Name == recorder.FunctionProbe && short && r.warned == "" {
			say(os.Stderr, "%s", strings.TrimSuffix(status.Cause+". "+status.Remedy, ". "))
			r.warned = status.Cause
		}
	}
}

// settle returns an error if no probe can run. The first call, by when the probes have said so, also keeps the file or
// puts back the one that it replaced.
func (r *recording) settle() error {
	idle := r.Idle()
	if r.file != nil {
		samples, launches, _ := r.Writer().Counts()
		if samples+launches > 0 {
			r.file.settle(nil)
		} else {
			r.file.settle(idle)
		}
		r.file = nil
	}
	return idle
}

// obey detaches before xtop stops, because a thread that it was sampling at that instant would stay stopped too.
func (r *recording) obey(s os.Signal) {
	if s == syscall.SIGCONT {
		_ = r.Do(command.Resume{}) // cannot fail
		return
	}
	_ = r.Do(command.Suspend{}) // the next look at the writer finds its error
	_ = syscall.Kill(os.Getpid(), syscall.SIGSTOP)
}

// finishCommand deals with the started command once the recording is closed, and returns xtop's outcome.
func (r *recording) finishCommand(failure error, summary func() error) error {
	cmd := r.Command()
	if failure != nil {
		// The command is not to blame, and whoever started xtop is waiting for it.
		say(os.Stderr, "%s", recordAdvice(r.Session, failure.Error()))
		select {
		case <-cmd.Ended():
		case <-r.signalled.Done():
		case <-r.timeUp:
			r.expired = true
		}
	}
	r.awaitSignalled()
	status := 0
	if cmd.HasEnded() {
		status = cmd.Status()
	}
	if r.expired {
		r.EndCommand()
	} else if pids := r.Running(); len(pids) > 0 {
		say(os.Stderr, "pid %s left running", someOf(pids))
	}
	if failure != nil {
		return exitStatus(cmp.Or(status, exitFailure))
	}
	return cmp.Or[error](summary(), exitStatus(status))
}

// awaitSignalled gives the command the time to act on a signal that it may have had together with xtop.
func (r *recording) awaitSignalled() {
	cause, ok := errors.AsType[stopSignal](context.Cause(r.signalled))
	if !ok {
		return
	}
	patience := time.After(500 * time.Millisecond)
	if cause.Signal == syscall.SIGINT && inForeground() {
		patience = nil // Ctrl-C went to the command too, and it still has the terminal
	}
	again, stop := untilSignal(context.Background())
	defer stop()
	select {
	case <-r.Command().Ended():
	case <-again.Done():
	case <-patience:
	case <-r.timeUp:
		r.expired = true
	}
}
