//go:build !unix

package cli

import (
	"context"
	"errors"
	"os"
	"runtime"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"xtop/internal/fault"
	"xtop/internal/nameless"
	"xtop/internal/remote"
)

func runIfChild() {}

var errNeedsLinux = fault.New("Attach to HOST:PID on Linux; replay, report and export work here",
	"this version cannot profile processes on %s", runtime.GOOS)

// addLiveCommands adds the commands that work over ssh, and the names of those that need Linux, so that they say so.
func addLiveCommands(root *cobra.Command) {
	refuse := func(*cobra.Command, []string) error { return errNeedsLinux }
	root.RunE = refuse
	root.AddCommand(attachCommand(), recordCommand())
	for _, name := range []string{"demo", "run", "causal", "probe", "dump", "doctor"} {
		root.AddCommand(&cobra.Command{
			Use: name, Short: "Needs Linux", GroupID: groupLive, DisableFlagParsing: true, RunE: refuse,
		})
	}
}

func attachCommand() *cobra.Command {
	var screen screenFlags
	var gpus []int
	cmd := &cobra.Command{Use: "attach HOST:PID", Short: "Show a process on a Linux host, over ssh"}
	gpuFlag(cmd, &gpus)
	screen.addTo(cmd)
	return overSSH(cmd, func(r *remoteSession) error {
		if err := screen.check(cmd, "xtop record "+cmd.Flags().Arg(0)); err != nil {
			return err
		}
		ctx, stop := untilSignal(cmd.Context())
		defer stop()
		config := screen.config()
		config.GPUs = gpus
		if _, err := r.attach(ctx, config); !errors.Is(err, context.Canceled) {
			return err
		}
		return nil
	})
}

func recordCommand() *cobra.Command {
	var flags recordFlags
	cmd := &cobra.Command{Use: "record [flags] HOST:PID", Short: "Record a process on a Linux host, over ssh"}
	flags.addTo(cmd)
	return overSSH(cmd, func(r *remoteSession) error { return r.record(cmd.Context(), &flags) })
}

func overSSH(cmd *cobra.Command, run func(*remoteSession) error) *cobra.Command {
	var maxSize int64
	cmd.Flags().AddFlagSet(collectFlagSet())
	cmd.Flags().Var(parsed(&maxSize, "SIZE", "", parseSize), "max-size", "drop the oldest data beyond this size")
	spillDir := cmd.Flags().String("spill-dir", "", "the `DIR` where a live session keeps its data")
	addRemoteFlags(cmd)
	cmd.GroupID, cmd.Args = groupLive, cobra.ArbitraryArgs
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		target, ok := remote.ParseTarget(cmd.Flags().Arg(0))
		if !ok || len(args) != 1 {
			return errNeedsLinux
		}
		return run(newRemoteSession(cmd, target, *spillDir, maxSize))
	}
	return cmd
}

func collectFlagSet() *pflag.FlagSet { return textFlagSet() }

func createSpill(dir string) (*os.File, error) {
	file, err := nameless.Create(dir)
	if err != nil {
		return nil, fault.New("Give --spill-dir a directory that you can write to", "cannot keep the session: %w", err)
	}
	return file, nil
}
