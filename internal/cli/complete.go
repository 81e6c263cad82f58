package cli

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"xtop/internal/config"
	"xtop/themes"
)

// completeWith completes a flag from choices. In a list, it completes the last item.
func completeWith(cmd *cobra.Command, flag string, choices []string) {
	isList := cmd.Flags().Lookup(flag).Value.Type() == "LIST"
	// This fails only for a flag that has its completions already.
	_ = cmd.RegisterFlagCompletionFunc(flag, func(_ *cobra.Command, _ []string, typed string) (words []string, _ cobra.ShellCompDirective) {
		before := ""
		if isList {
			before = typed[:strings.LastIndexByte(typed, ',')+1]
		}
		for _, choice := range choices {
			if !slices.Contains(strings.Split(before, ","), choice) {
				words = append(words, before+choice)
			}
		}
		return words, cobra.ShellCompDirectiveNoFileComp
	})
}

// completeThemes offers the built-in themes and the user's, and files once a path has been begun.
func completeThemes(_ *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
	if strings.ContainsAny(typed, "/.~") {
		return []string{"toml"}, cobra.ShellCompDirectiveFilterFileExt
	}
	names := slices.Clone(themes.Names)
	own, _ := os.ReadDir(filepath.Join(config.Dir(os.Getenv), "themes"))
	for _, entry := range own {
		if name, ok := strings.CutSuffix(entry.Name(), ".toml"); ok {
			names = append(names, name)
		}
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}
