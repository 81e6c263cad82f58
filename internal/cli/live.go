//go:build unix

package cli

import (
	"cmp"
	"context"
	"errors"
	"strconv"

	"github.com/spf13/cobra"

	"xtop/gpu/meters"
	"xtop/internal/demo"
	"xtop/internal/launch"
	"xtop/internal/session"
	"xtop/recorder/query"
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
	root.AddCommand(demoCommand(), attachCommand(), runCommand(), recordCommand(), causalCommand(), probeCommand(), dumpCommand(), doctorCommand())
	root.AddCommand(serveCommand())
	acceptCgroups(root)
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
		Use:               "attach [HOST:]PID",
		Short:             "Show a running process and its children, by pid or by name",
		Example:           "  xtop attach 48213\n  xtop attach redis-server\n  xtop attach node7:48213",
		GroupID:           groupLive,
		Args:              arguments(1, 1, "a pid or a process name"),
		ValidArgsFunction: completeProcesses,
		RunE: func(cmd *cobra.Command, args []string) error {
			target, isRemote := remoteTarget(args[0])
			// A target that is wrong is no less so under record.
			if !hasTerminal() && !isRemote {
				if err := aimAtProcess(&session.Config{}, args[0]); err != nil {
					return err
				}
			}
			if err := l.prepare(cmd, "xtop record "+args[0]); err != nil {
				return err
			}
			ctx, stop := untilSignal(cmd.Context())
			defer stop()
			if isRemote {
				screen := l.screen.config()
				screen.GPUs = l.gpus
				result, err := newRemoteSession(cmd, target, l.config.SpillDir, l.config.MaxSize).attach(ctx, screen)
				return l.browse(ctx, result, err)
			}
			result, err := l.attach(ctx, args[0])
			return l.browse(ctx, result, err)
		},
	}
	l.addTo(cmd)
	addRemoteFlags(cmd)
	return cmd
}
