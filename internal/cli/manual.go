package cli

import (
	"cmp"
	_ "embed" // for manual.roff
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// manualEnd holds the sections that no command describes.
//
//go:embed manual.roff
var manualEnd string

func manCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "man",
		Short:   "Print the manual page",
		Example: "  xtop man | man -l -\n  xtop man >~/.local/share/man/man1/xtop.1",
		Args:    noArguments,
		RunE: func(cmd *cobra.Command, _ []string) error {
			_, err := io.WriteString(cmd.OutOrStdout(), manual(cmd.Root()))
			return err
		},
	}
}

// manual writes one page for all commands. A flag is described where it first appears, and only named after that.
func manual(root *cobra.Command) string {
	m := &manualWriter{described: map[string]bool{}}
	fmt.Fprintf(m, ".TH XTOP 1 \"\" \"xtop %s\"\n.SH NAME\nxtop \\- %s\n", roff(cmp.Or(release, "devel")), roff(root.Short))
	fmt.Fprintf(m, ".SH SYNOPSIS\n.B xtop\n[\\fICOMMAND\\fR] [\\fIflags\\fR]\n.SH DESCRIPTION\n")
	m.command(root)
	m.WriteString(".SH COMMANDS\n")
	m.commands(root)
	return m.String() + manualEnd
}

type manualWriter struct {
	strings.Builder
	described map[string]bool
}

func (m *manualWriter) commands(parent *cobra.Command) {
	for _, cmd := range parent.Commands() {
		if cmd.IsAvailableCommand() {
			fmt.Fprintf(m, ".SS \"%s\"\n", roff(parent.CommandPath()+" "+cmd.Use))
			m.command(cmd)
			m.commands(cmd)
		}
	}
}

func (m *manualWriter) command(cmd *cobra.Command) {
	fmt.Fprintln(m, roff(cmp.Or(cmd.Long, cmd.Short+".")))
	if cmd.Example != "" {
		fmt.Fprintf(m, ".PP\n.nf\n%s\n.fi\n", roff(cmd.Example))
	}
	var repeated []string
	cmd.Flags().VisitAll(func(flag *pflag.Flag) {
		kind, usage := pflag.UnquoteUsage(flag)
		name := `\fB` + roff("--"+flag.Name) + `\fR`
		switch {
		case flag.Hidden || flag.Name == "help":
		case m.described[flag.Name+usage+flag.DefValue]:
			repeated = append(repeated, name)
		default:
			m.described[flag.Name+usage+flag.DefValue] = true
			if flag.Shorthand != "" {
				name = `\fB\-` + flag.Shorthand + `\fR, ` + name
			}
			if kind != "" {
				name += ` \fI` + roff(kind) + `\fR`
			}
			if !slices.Contains([]string{"", "false", "[]", "0", "0s"}, flag.DefValue) {
				usage += " (default: " + flag.DefValue + ")"
			}
			fmt.Fprintf(m, ".TP\n%s\n%s\n", name, roff(usage))
		}
	})
	if len(repeated) > 0 {
		fmt.Fprintf(m, ".PP\nAs above:\n%s.\n", strings.Join(repeated, ",\n"))
	}
}

var roffEscapes = strings.NewReplacer(`\`, `\e`, "-", `\-`, `"`, `\(dq`, "'", `\(aq`, "~", `\(ti`, "^", `\(ha`, "`", `\(ga`)

// roff keeps text from being taken for requests, and commands fit to be pasted.
func roff(text string) string {
	var out strings.Builder
	for line := range strings.Lines(roffEscapes.Replace(text)) {
		if strings.HasPrefix(line, ".") {
			out.WriteString(`\&`)
		}
		for _, r := range line {
			if r < 0x80 {
				out.WriteRune(r)
			} else {
				fmt.Fprintf(&out, `\[u%04X]`, r)
			}
		}
	}
	return out.String()
}
