package cli

import (
	"errors"
	"os"

	"github.com/spf13/cobra"
)

func sourceDirFlag(cmd *cobra.Command, into *string) {
	cmd.Flags().Var(parsed(into, "DIR", "", func(dir string) (string, error) {
		if info, err := os.Stat(dir); err != nil || !info.IsDir() {
			return "", errors.New("it is not a folder")
		}
		return dir, nil
	}), "source-dir", "a copy of the source, for what the recording lacks")
	_ = cmd.MarkFlagDirname("source-dir") // the flag exists
}
