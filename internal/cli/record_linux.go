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
	"golang.org/x/sys/unix"

	"xtop/internal/beat"
	"xtop/internal/fault"
	"xtop/internal/session"
	"xtop/internal/session/command"
	"xtop/recorder"
)

func recordCommand() *cobra.Command {
	var collect collectFlags
	var out outputFlags
	var duration time.Duration
	cmd := &cobra.Command{
		Use:   "record [flags] (PID | -- COMMAND...)",
		Short: "Record a process or a command to a file, without a screen",
		Long: "Record a process or a command, with its children, until they end, -d runs out or Ctrl-C is pressed.\n" +
			"A started command keeps its standard streams, and xtop exits with its status.",
		Example:           "  xtop record -d 30s 48213\n  xtop record -o run.xtop -- python train.py",
		GroupID:           groupLive,
		Args:              oneTarget,
		ValidArgsFunction: completeProcesses,
		RunE: func(cmd *cobra.Command, args []string) error {
			config, err := collect.config()
			if err != nil {
				return err
			}
			if out.path == "-" {
				return usagef("a recording cannot go to standard output")
			}
			if cmd.ArgsLenAtDash() == 0 {
				err = aimAtCommand(&config, args)
			} else {
				err = aimAtProcess(&config, args[0])
			}
			if err != nil {
				return err
			}
			out.path = cmp.Or(out.path, defaultFileName(config.Name, ".xtop"))
			return record(cmd.Context(), config, out, duration)
		},
	}
	out.addTo(cmd, "the `FILE` to write (default: xtop-<name>-<time>.xtop)")
	cmd.Flags().VarP(parsed(&duration, "DURATION", "", parseSpan), "duration", "d", "stop after this long, and end a started command")
	collect.addTo(cmd)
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

func record(parent context.Context, config session.Config, out outputFlags, duration time.Duration) error {
	ctx, stop := untilSignal(parent)
	defer stop()
	file, err := out.create(0o600)
	if err != nil {
		return err
	}
	config.Output = file.File
	s, err := session.Start(ctx, config)
	if err != nil {
		file.settle(err)
		return err
	}
	r := &recording{Session: s, signalled: ctx, file: &file}
	if duration > 0 {
		r.timeUp = s.After(duration)
	}

	progress := showProgress(s, config)
	failure := r.collect()
	elapsed := progress.stop()
	failure = cmp.Or(s.Close(), failure, r.settle())
	if s.Command() != nil {
		return r.finishCommand(failure, func() error {
			summarise(os.Stderr, s, config, elapsed, r.warned)
			return nil
		})
	}
	if failure == nil {
		summarise(os.Stderr, s, config, elapsed, r.warned)
	}
	if failure == nil && len(config.Funcs) > 0 && !s.HookedFunctions() {
		return fault.New("The recording holds the other probes' data", "no function of --func was timed")
	}
	return failure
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

func inForeground() bool {
	tty, err := os.Open("/dev/tty")
	if err != nil {
		return false
	}
	defer tty.Close()
	group, err := unix.IoctlGetInt(int(tty.Fd()), unix.TIOCGPGRP)
	return err == nil && group == unix.Getpgrp()
}
