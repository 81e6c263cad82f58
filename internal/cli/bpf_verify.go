package cli

import (
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"xtop/engine"
	"xtop/internal/fault"
	"xtop/internal/format"
	"xtop/probes/user"
)

func bpfVerifyCommand() *cobra.Command {
	var settings []string
	cmd := &cobra.Command{
		Use:   "verify OBJECT.o",
		Short: "Check that the programs of an eBPF object are safe, and say why not",
		Long: "verify loads an object that clang made for the BPF target, and prints a verdict on each of its programs.\n" +
			"It runs nothing. Code that the object's constants turn off is not checked, so --set can change a verdict.",
		Example: "  xtop bpf verify latency.bpf.o --set min_ns=1000",
		Args:    arguments(1, 1, "one object file"),
		RunE: func(cmd *cobra.Command, args []string) error {
			object, err := loadObject(args[0], settings)
			if err != nil {
				return err
			}
			return printVerdicts(cmd.OutOrStdout(), object.Verify())
		},
	}
	settingsFlag(cmd, &settings)
	return cmd
}

func settingsFlag(cmd *cobra.Command, into *[]string) {
	cmd.Flags().StringArrayVar(into, "set", nil, "give a global variable a value, as `NAME=VALUE` (repeatable)")
}

func checkSettings(settings []string) error {
	for _, setting := range settings {
		if !strings.Contains(setting, "=") {
			return usagef("--set takes NAME=VALUE, not %q", setting)
		}
	}
	return nil
}

func loadObject(path string, settings []string) (*engine.Object, error) {
	if err := checkSettings(settings); err != nil {
		return nil, err
	}
	object, _, err := user.ReadObject(path, settings)
	return object, err
}

// printVerdicts returns the first refusal too, for the line on standard error.
func printVerdicts(w io.Writer, verdicts []engine.Verdict) error {
	var refused []engine.Verdict
	for _, v := range verdicts {
		line := fmt.Sprintf("ok       %s (%s): %d instructions, %d unreachable, %d bytes of stack",
			v.Program, v.Section, v.Instructions, v.Unreachable, v.StackBytes)
		if v.LSM {
			line = fmt.Sprintf("skipped  %s (%s): the kernel verifies it, under probe --lsm", v.Program, v.Section)
		} else if v.Refusal != nil {
			line, refused = fmt.Sprintf("refused  %s (%s): %v", v.Program, v.Section, v.Refusal), append(refused, v)
		}
		if _, err := fmt.Fprintln(w, format.Text(line)); err != nil {
			return err
		}
	}
	if len(refused) == 0 {
		return nil
	}
	return fault.New("Change it, or turn that code off with --set", "refused %d of %d programs, first %s: %s",
		len(refused), len(verdicts), refused[0].Program, strings.TrimSuffix(refused[0].Refusal.Error(), ";"))
}
