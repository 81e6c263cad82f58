package cli

import (
	"os"

	"github.com/charmbracelet/x/term"
	"github.com/spf13/cobra"

	"xtop/internal/fault"
	"xtop/ui"
)

// screenFlags say how to draw.
type screenFlags struct {
	theme, color string
	ascii        bool
	sourceDir    string
}

func (f *screenFlags) addTo(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.theme, "theme", "", "the `NAME` of a built-in theme, or a theme file")
	_ = cmd.RegisterFlagCompletionFunc("theme", completeThemes) // the flag exists
	choiceFlag(cmd, &f.color, "color", "auto", "the colours to use", []string{"auto", "always", "never", "truecolor", "256", "16", "none"})
	cmd.Flags().BoolVar(&f.ascii, "ascii", false, "draw with ASCII characters only")
	sourceDirFlag(cmd, &f.sourceDir)
}

// check says why the screen cannot be drawn, before anything is attached to. instead is the command that needs none.
func (f *screenFlags) check(cmd *cobra.Command, instead string) error {
	if !hasTerminal() {
		return fault.New("Without one, use: "+instead, "%s needs a terminal", cmd.CommandPath())
	}
	return ui.Check(f.theme, f.color)
}

func (f *screenFlags) config() ui.Config {
	return ui.Config{Theme: f.theme, Color: f.color, ASCII: f.ascii, SourceDir: f.sourceDir}
}

func isTerminal(f *os.File) bool { return term.IsTerminal(f.Fd()) }

// hasTerminal reports whether there is somewhere to draw and to read keys from.
func hasTerminal() bool {
	if !isTerminal(os.Stdout) {
		return false
	}
	if isTerminal(os.Stdin) {
		return true
	}
	tty, err := os.OpenFile(keyboard, os.O_RDWR, 0)
	if err == nil {
		tty.Close()
	}
	return err == nil
}

func replayCommand() *cobra.Command {
	var filters filterFlags
	var screen screenFlags
	cmd := &cobra.Command{
		Use:     "replay FILE...",
		Short:   "Show recordings on the screen",
		GroupID: groupRecordings,
		Args:    recordings,
		RunE: func(cmd *cobra.Command, paths []string) error {
			s, filter, err := filters.open(paths)
			if err != nil {
				return err
			}
			defer s.Close() //nolint:errcheck // only read
			if err := screen.check(cmd, "xtop report "+paths[0]); err != nil {
				return err
			}
			ctx, stop := untilSignal(cmd.Context())
			defer stop()
			config := screen.config()
			config.Session, config.Filter, config.GPUs = s, filter, filter.GPUs
			_, err = ui.Run(ctx, config)
			return err
		},
	}
	filters.addTo(cmd)
	screen.addTo(cmd)
	return cmd
}
