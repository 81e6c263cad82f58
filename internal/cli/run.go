//go:build unix

package cli

import (
	"context"
	"math"
	"os"

	"github.com/spf13/cobra"

	"xtop/internal/session"
	"xtop/ui"
)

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
	// Only the user's answer ends the job: not a signal, a failure or a lost terminal.
	if err == nil && ctx.Err() == nil && !result.LeaveRunning && !result.PickAnother {
		s.EndCommand()
	}
	if pids := s.Running(); len(pids) > 0 {
		say(os.Stderr, "pid %s left running, with output in %s", someOf(pids), log.file.Name())
	} else if status := s.Command().Status(); log.removeIfEmpty() {
		say(os.Stderr, "%s ended with status %d", config.Name, status)
	} else {
		say(os.Stderr, "%s ended with status %d; its output is in %s", config.Name, status, log.file.Name())
	}
	return result, err
}
