//go:build !linux

package cli

import (
	"runtime"

	"github.com/spf13/cobra"

	"xtop/internal/fault"
)

func runIfChild() {}

// addLiveCommands adds the names of the commands that need Linux, so that they say so.
func addLiveCommands(root *cobra.Command) {
	refuse := func(*cobra.Command, []string) error {
		return fault.New("Record on Linux; replay, report and export work here",
			"this version cannot profile processes on %s", runtime.GOOS)
	}
	root.RunE = refuse
	for _, name := range []string{"demo", "attach", "run", "record", "probe", "dump", "doctor"} {
		root.AddCommand(&cobra.Command{
			Use: name, Short: "Needs Linux", GroupID: groupLive, DisableFlagParsing: true, RunE: refuse,
		})
	}
}
