package cli

import (
	"cmp"
	"context"
	"errors"
	"math"
	"os"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"xtop/gpu/meters"
	"xtop/internal/demo"
	"xtop/internal/launch"
	"xtop/internal/session"
	"xtop/recorder/query"
	"xtop/recorder/report"
	"xtop/ui"
)

// runIfChild never returns in the processes that xtop makes by running itself.
func runIfChild() {
	launch.RunIfHeld()
	meters.RunIfHelper()
	demo.RunIfWorkload()
}

func addLiveCommands(root *cobra.Command) {
	var l live
	l.addTo(root)
	root.RunE = func(cmd *cobra.Command, _ []string) error {
		if err := l.prepare(cmd, "xtop record PID, or xtop --help"); err != nil {
			return err
		}
		ctx, stop := untilSignal(cmd.Context())
		defer stop()
		return l.browse(ctx, ui.Result{PickAnother: true}, nil)
	}
	root.AddCommand(demoCommand(), attachCommand(), runCommand(), recordCommand(), dumpCommand(), doctorCommand())
}

// live holds what the commands with a live screen share.
type live struct {
	collect collectFlags
	screen  screenFlags
	gpus    []int
	config  session.Config // without a target
}

func (l *live) addTo(cmd *cobra.Command) {
	l.collect.addTo(cmd)
	gpuFlag(cmd, &l.gpus)
	l.screen.addTo(cmd)
}

func (l *live) prepare(cmd *cobra.Command, instead string) error {
	if err := l.configure(); err != nil {
		return err
	}
	return l.screen.check(cmd, instead)
}

func (l *live) configure() (err error) {
	if l.config, err = l.collect.config(); err != nil {
		return err
	}
	l.config.MaxSize = cmp.Or(l.config.MaxSize, defaultSpillSize)
	return nil
}

// show draws a session until the user leaves it, and closes it.
func (l *live) show(ctx context.Context, s *session.Session, log func() []string) (ui.Result, error) {
	followed, err := query.Follow(s.Writer())
	if err != nil {
		return ui.Result{LeaveRunning: true}, cmp.Or(s.Close(), err)
	}
	config := l.screen.config()
	config.Session, config.Control, config.GPUs, config.GPUFull = followed, s.Do, l.gpus, l.config.GPUFull
	config.Log, config.Started = log, s.Command() != nil
	result, err := ui.Run(ctx, config)
	return result, cmp.Or(err, followed.Close(), s.Close())
}

func (l *live) attach(ctx context.Context, process string) (ui.Result, error) {
	config := l.config
	if err := aimAtProcess(&config, process); err != nil {
		return ui.Result{}, err
	}
	s, err := session.Start(ctx, config)
	if err != nil {
		return ui.Result{}, err
	}
	return l.show(ctx, s, nil)
}

// browse follows a screen that has closed with the picker, and that with a screen, for as long as the user asks.
func (l *live) browse(ctx context.Context, last ui.Result, err error) error {
	for err == nil && last.PickAnother && ctx.Err() == nil {
		var pid int
		if pid, err = pick(ctx, l.screen); err != nil || pid == 0 {
			break
		}
		last, err = l.attach(ctx, strconv.Itoa(pid))
	}
	if errors.Is(err, context.Canceled) {
		return nil
	}
	return err
}

func attachCommand() *cobra.Command {
	var l live
	cmd := &cobra.Command{
		Use:               "attach PID",
		Short:             "Show a running process and its children, by pid or by name",
		Example:           "  xtop attach 48213\n  xtop attach redis-server",
		GroupID:           groupLive,
		Args:              arguments(1, 1, "a pid or a process name"),
		ValidArgsFunction: completeProcesses,
		RunE: func(cmd *cobra.Command, args []string) error {
			// A target that is wrong is no less so under record.
			if !hasTerminal() {
				if err := aimAtProcess(&session.Config{}, args[0]); err != nil {
					return err
				}
			}
			if err := l.prepare(cmd, "xtop record "+args[0]); err != nil {
				return err
			}
			ctx, stop := untilSignal(cmd.Context())
			defer stop()
			result, err := l.attach(ctx, args[0])
			return l.browse(ctx, result, err)
		},
	}
	l.addTo(cmd)
	return cmd
}

func runCommand() *cobra.Command {
	var l live
	cmd := &cobra.Command{
		Use:     "run [flags] -- COMMAND...",
		Short:   "Start a command and show it from its first instruction",
		Long:    "Start a command and show it. Its output goes to a log pane and a file, and it can outlive xtop.",
		Example: "  xtop run -- python train.py",
		GroupID: groupLive,
		Args:    arguments(1, math.MaxInt, "-- and a command"),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := l.prepare(cmd, "xtop record -- "+args[0]); err != nil {
				return err
			}
			ctx, stop := untilSignal(cmd.Context())
			defer stop()
			result, err := l.run(ctx, args)
			return l.browse(ctx, result, err)
		},
	}
	cmd.Flags().SetInterspersed(false)
	l.addTo(cmd)
	return cmd
}

func (l *live) run(ctx context.Context, args []string) (ui.Result, error) {
	config := l.config
	if err := aimAtCommand(&config, args); err != nil {
		return ui.Result{}, err
	}
	log, err := createLog(config.Name)
	if err != nil {
		return ui.Result{}, err
	}
	defer log.close()
	stdin := os.Stdin
	if isTerminal(stdin) { // the keys are the screen's
		if stdin, err = os.Open(os.DevNull); err != nil {
			log.removeIfEmpty()
			return ui.Result{}, err
		}
		defer stdin.Close()
	}
	config.Command.Stdio, config.Command.OwnSession = [3]*os.File{stdin, log.file, log.file}, true
	s, err := session.Start(ctx, config)
	if err != nil {
		log.removeIfEmpty()
		return ui.Result{}, err
	}

	result, err := l.show(ctx, s, log.tail)
	// Only the user's answer ends the command: not a signal, a failure or a lost terminal.
	if err == nil && ctx.Err() == nil && !result.LeaveRunning && !result.PickAnother {
		s.EndCommand()
	}
	if !s.Command().HasEnded() {
		say(os.Stderr, "pid %d is still running, with its output in %s", s.PID(), log.file.Name())
	} else if status := s.Command().Status(); log.removeIfEmpty() {
		say(os.Stderr, "%s ended with status %d", config.Name, status)
	} else {
		say(os.Stderr, "%s ended with status %d; its output is in %s", config.Name, status, log.file.Name())
	}
	return result, err
}

func demoCommand() *cobra.Command {
	var l live
	var asReport bool
	var duration time.Duration
	cmd := &cobra.Command{
		Use:     "demo",
		Short:   "Start a built-in workload and attach to it",
		GroupID: groupLive,
		Args:    noArguments,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if !asReport && !hasTerminal() {
				say(os.Stderr, "there is no terminal to draw on, so this is the demo's report")
				asReport = true
			}
			if err := l.configure(); err != nil {
				return err
			}
			ctx, stop := untilSignal(cmd.Context())
			defer stop()
			if asReport {
				return l.reportDemo(ctx, duration)
			}
			if err := ui.Check(l.screen.theme, l.screen.color); err != nil {
				return err
			}
			workload, err := demo.Start()
			if err != nil {
				return err
			}
			result, err := l.attach(ctx, strconv.Itoa(workload.PID))
			workload.Stop()
			return l.browse(ctx, result, err)
		},
	}
	cmd.Flags().BoolVar(&asReport, "report", false, "print a report, and draw nothing")
	cmd.Flags().VarP(parsed(&duration, "DURATION", "3s", parseSpan), "duration", "d", "how long the report's recording is")
	l.addTo(cmd)
	return cmd
}

func (l *live) reportDemo(ctx context.Context, duration time.Duration) error {
	workload, err := demo.Start()
	if err != nil {
		return err
	}
	defer workload.Stop()
	config := l.config
	config.PID, config.Name = workload.PID, demo.Name
	s, err := session.Start(ctx, config)
	if err != nil {
		return err
	}
	select {
	case <-ctx.Done():
	case <-s.Done():
	case <-s.After(duration):
	}
	followed, err := query.Follow(s.Writer())
	if err != nil {
		return cmp.Or(s.Close(), err)
	}
	defer followed.Close() //nolint:errcheck // only read
	if err := cmp.Or(s.Close(), followed.Refresh()); err != nil {
		return err
	}
	return report.Write(os.Stdout, followed, report.Options{})
}
