//go:build unix

package cli

import (
	"context"
	"fmt"
	"os"
	"strconv"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"xtop/internal/fault"
	"xtop/internal/remote"
	"xtop/internal/session"
	"xtop/recorder"
)

// remoteTarget reads HOST:PID or HOST:NAME. A process here whose own name has that form comes first.
func remoteTarget(text string) (remote.Target, bool) {
	target, ok := remote.ParseTarget(text)
	if !ok {
		return target, false
	}
	_, err := strconv.Atoi(target.Process)
	return target, err == nil || len(jobsNamed(text, listProcesses())) == 0
}

func collectFlagSet() *pflag.FlagSet {
	var cmd cobra.Command
	new(collectFlags).addTo(&cmd)
	return cmd.Flags()
}

func createSpill(dir string) (*os.File, error) { return (&session.Spill{Dir: dir}).Create() }

// serveCommand is what another host's xtop runs here, over ssh.
func serveCommand() *cobra.Command {
	var collect collectFlags
	var askProtocol bool
	cmd := &cobra.Command{
		Use:    "serve",
		Short:  "Collect for an xtop on another host, on standard input and output",
		Hidden: true,
		Args:   noArguments,
		// The settings file comes after the client's flags.
		PersistentPreRun: func(*cobra.Command, []string) {},
	}
	start := func(ctx context.Context, r remote.Request) (remote.Session, string, error) {
		if err := cmd.Flags().Parse(r.Flags); err != nil {
			return nil, "", fault.New("Leave it out, or upgrade xtop there", "xtop %s: %w", version(), err)
		}
		if err := applyDefaults(cmd); err != nil {
			return nil, "", err
		}
		config, err := collect.config()
		if err == nil {
			err = aimAtProcess(&config, r.Process)
		}
		if err != nil {
			return nil, "", err
		}
		config.MaxSize, config.Recording = bufferSize, recorder.Options{Labels: r.Labels, Segments: r.Segments}
		s, err := session.Start(ctx, config)
		return s, config.Name, err
	}
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if askProtocol {
			_, err := fmt.Println(remote.Protocol)
			return err
		}
		if isTerminal(os.Stdout) {
			return usagef("serve is for xtop attach HOST:PID to run")
		}
		ctx, stop := untilSignal(cmd.Context())
		defer stop()
		return remote.Serve(ctx, os.Stdin, os.Stdout, start)
	}
	cmd.Flags().BoolVar(&askProtocol, "protocol", false, "print the protocol's version")
	collect.addTo(cmd)
	return cmd
}
