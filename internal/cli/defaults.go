package cli

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"xtop/internal/config"
	"xtop/internal/fault"
	"xtop/internal/tomlfile"
)

// neverDefault are the flags that choose a target or destroy something, which a command line must show.
var neverDefault = []string{"force", "cgroup", "help", "version"}

// applyDefaults sets the flags that the command line left out from the settings file: first from [defaults.COMMAND],
// then from [defaults], which serves every command that has the flag.
func applyDefaults(cmd *cobra.Command) error {
	if slices.Contains([]string{"version", "help", "man", "completion", cobra.ShellCompRequestCmd}, cmd.Name()) {
		return nil // these work whatever the file holds
	}
	path, data, err := config.Read(config.Dir(os.Getenv))
	if err != nil || len(data) == 0 {
		return err
	}
	for _, general := range []bool{false, true} {
		err := tomlfile.Walk(path, data, func(key string, setting any) error {
			words := strings.Split(key, ".")
			if len(words) == 1 && key != config.Defaults && hasFlag(cmd.Root(), key) && !slices.Contains([]string{"theme", "color", "ascii"}, key) {
				return fault.New("Put it under ["+config.Defaults+"].", "%s is a flag, not a setting", key)
			}
			if words[0] != config.Defaults || len(words) == 1 || (len(words) == 2) != general {
				return nil
			}
			return applyDefault(cmd, words[1:len(words)-1], strings.ReplaceAll(words[len(words)-1], "_", "-"), setting)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func applyDefault(cmd *cobra.Command, scope []string, name string, setting any) error {
	owner, rest, err := cmd.Root().Find(scope)
	switch {
	case err != nil || len(rest) > 0:
		return fault.New("See: xtop --help", "there is no command %q", strings.Join(scope, " "))
	case owner.DisableFlagParsing: // it needs another system, and its flags are not known here
		return nil
	case !hasFlag(owner, name):
		return fault.New("Write a flag's long name, without the dashes in front.", "%s has no flag --%s", owner.CommandPath(), name)
	case slices.Contains(neverDefault, name):
		return fault.New("Give it on the command line.", "--%s cannot have a default", name)
	}
	flag := cmd.Flags().Lookup(name)
	if name == "output" && len(scope) == 0 && cmd.Name() != "record" { // the others would write every result to one file
		return nil
	}
	if flag == nil || flag.Changed || len(scope) > 0 && owner != cmd && owner != cmd.Parent() {
		return nil
	}
	for _, item := range tomlfile.List(setting) {
		text := fmt.Sprint(item)
		if number, ok := item.(float64); ok {
			text = strconv.FormatFloat(number, 'f', -1, 64)
		}
		if home, ok := strings.CutPrefix(text, "~/"); ok {
			text = os.Getenv("HOME") + "/" + home
		}
		if err := cmd.Flags().Set(name, text); err != nil {
			return err
		}
	}
	return cmd.Flags().SetAnnotation(name, fromSettings, []string{})
}

// fromSettings marks a flag that the settings file set.
const fromSettings = "from settings"

// typed reports whether a flag is on the command line. Only then may it conflict with another that is.
func typed(cmd *cobra.Command, name string) bool {
	flag := cmd.Flags().Lookup(name)
	return flag.Changed && flag.Annotations[fromSettings] == nil
}

// hasFlag looks at a command and those under it.
func hasFlag(cmd *cobra.Command, name string) bool {
	return cmd.Flags().Lookup(name) != nil || slices.ContainsFunc(cmd.Commands(), func(sub *cobra.Command) bool { return hasFlag(sub, name) })
}
