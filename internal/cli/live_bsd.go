//go:build darwin || freebsd

package cli

import (
	"github.com/spf13/cobra"

	"xtop/internal/fault"
)

func causalCommand() *cobra.Command { return linuxCommand("causal") }
func probeCommand() *cobra.Command  { return linuxCommand("probe") }

// linuxCommand is the name of a command that writes to its target, so that it says what it needs.
func linuxCommand(name string) *cobra.Command {
	return &cobra.Command{
		Use: name, Short: "Needs Linux", GroupID: groupLive, DisableFlagParsing: true,
		RunE: func(*cobra.Command, []string) error {
			return fault.New("See what works here with: xtop doctor", "%s writes to its target, which xtop does only on Linux", name)
		},
	}
}
