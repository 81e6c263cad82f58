//go:build unix

package cli

import (
	"github.com/spf13/cobra"

	"xtop/internal/doctor"
	"xtop/internal/dump"
	"xtop/internal/session"
	"xtop/internal/target"
)

func dumpCommand() *cobra.Command {
	var options dump.Options
	cmd := &cobra.Command{
		Use:               "dump PID",
		Short:             "Print every thread's Python and native stack now, children included",
		GroupID:           groupLive,
		Args:              arguments(1, 1, "a pid or a process name"),
		ValidArgsFunction: completeProcesses,
		RunE: func(cmd *cobra.Command, args []string) error {
			var config session.Config
			if err := aimAtProcess(&config, args[0]); err != nil {
				return err
			}
			job, err := config.Job()
			if err != nil {
				return err
			}
			return dump.Write(cmd.Context(), cmd.OutOrStdout(), job, options)
		},
	}
	cmd.Flags().BoolVar(&options.JSON, "json", false, "print one JSON object")
	cmd.Flags().BoolVar(&options.Interpreter, "interpreter", false, "keep the Python interpreter's own frames")
	return cmd
}

func doctorCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:               "doctor [PID]",
		Short:             "Say what works here, why the rest does not, and the remedy",
		GroupID:           groupLive,
		Args:              arguments(0, 1, "at most a pid or a process name"),
		ValidArgsFunction: completeProcesses,
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			var p *target.Process
			if len(args) == 1 {
				if p, err = findProcess(args[0]); err != nil {
					return err
				}
			}
			write := doctor.WriteText
			if asJSON {
				write = doctor.WriteJSON
			}
			return write(cmd.OutOrStdout(), doctor.Examine(cmd.Context(), p))
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print one JSON object")
	return cmd
}
