package cli

import (
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"xtop/internal/fault"
	"xtop/internal/format"
	"xtop/recorder/convert"
	"xtop/recorder/query"
	"xtop/recorder/report"
)

func reportCommand() *cobra.Command {
	var filters filterFlags
	var options report.Options
	cmd := &cobra.Command{
		Use:     "report FILE...",
		Short:   "Print a view of recordings as text or JSON",
		Example: "  xtop report run.xtop\n  xtop report run.xtop --view top --rank 0 --from 1:00 --json",
		GroupID: groupRecordings,
		Args:    recordings,
		RunE: func(cmd *cobra.Command, paths []string) error {
			if options.Function != "" && options.View == "" {
				options.View = "source"
			} else if options.Function != "" && options.View != "source" {
				return usagef("--function goes with --view source")
			}
			s, filter, err := filters.open(paths)
			if err != nil {
				return err
			}
			defer s.Close() //nolint:errcheck // only read
			options.Filter = filter
			err = report.Write(cmd.OutOrStdout(), s, options)
			if err == nil && options.View != "" && options.View != "summary" { // which says it itself
				warnOfGaps(cmd.ErrOrStderr(), s)
			}
			return err
		},
	}
	choiceFlag(cmd, &options.View, "view", "", "print one view", report.Views())
	cmd.Flags().BoolVar(&options.JSON, "json", false, "print one JSON object")
	cmd.Flags().StringVar(&options.Function, "function", "", "list the source of the function with this `NAME`, or with it in its own")
	sourceDirFlag(cmd, &options.SourceDir)
	filters.addTo(cmd)
	return cmd
}

// weights are the values of --weight.
var weights = map[string]query.Weight{
	"cpu": query.CPU, "gpu": query.GPU, "offcpu": query.OffCPU, "wall": query.Wall, "faults": query.Faults, "watch": query.Hits,
	"alloc": query.Allocated, "live": query.Live, "gpu-alloc": query.DeviceAllocated, "gpu-live": query.DeviceLive,
	"hot": query.Hot, "cold": query.Cold,
}

func exportCommand() *cobra.Command {
	var filters filterFlags
	var out outputFlags
	var formatName, weightName string
	cmd := &cobra.Command{
		Use:     "export FILE... --format FORMAT",
		Short:   "Write recordings in another tool's format",
		Example: "  xtop export run.xtop --format svg --weight gpu -o gpu.svg\n  xtop export run.xtop --format perfetto --from 10 --to 12 -o run.pftrace",
		GroupID: groupRecordings,
		Args:    recordings,
		RunE: func(cmd *cobra.Command, paths []string) error {
			fileFormat, err := convert.FormatNamed(formatName)
			if err != nil {
				return usagef("export needs --format, one of %s", strings.Join(convert.FormatNames(), ", "))
			}
			if fileFormat.Binary && (out.path == "" || out.path == "-") && isTerminal(os.Stdout) {
				return usagef("%s is not text, so give -o FILE or redirect the output", formatName)
			}
			if err := notAnInput(out.path, paths); err != nil {
				return err
			}
			s, filter, err := filters.open(paths)
			if err != nil {
				return err
			}
			defer s.Close() //nolint:errcheck // only read
			return out.write(cmd.OutOrStdout(), func(w io.Writer) error {
				whyEmpty, err := fileFormat.Export(w, s, convert.Selection{Filter: filter, Weight: weights[weightName]})
				if err != nil {
					return err
				}
				if warnOfGaps(cmd.ErrOrStderr(), s); whyEmpty != "" {
					say(cmd.ErrOrStderr(), "%s", whyEmpty)
				}
				return nil
			})
		},
	}
	choiceFlag(cmd, &formatName, "format", "", "the format to write", convert.FormatNames())
	choiceFlag(cmd, &weightName, "weight", "cpu", "what stacks are weighted by", slices.Sorted(maps.Keys(weights)))
	cmd.Flags().BoolVar(&filters.HideIdle, "hide-idle", false, "leave idle threads out of offcpu and wall, as the screen does")
	out.addTo(cmd, "write to `FILE`, not to standard output")
	filters.addTo(cmd)
	return cmd
}

// warnOfGaps keeps the numbers of a part of a session from passing for those of the whole.
func warnOfGaps(w io.Writer, s *query.Session) {
	o := s.Overview()
	o.Trimmed = false // the user asked for that
	for _, gap := range o.Gaps() {
		say(w, "%s", gap)
	}
	for _, n := range o.Notices {
		if n.Probe == convert.ImportProbe {
			say(w, "%s", n.Text)
		}
	}
	if o.Lost > 0 {
		say(w, "%s lost in recording; xtop report --view summary says why.", format.Plural(o.Lost, "event"))
	}
}

// notAnInput keeps even --force from replacing a recording with its own export.
func notAnInput(output string, inputs []string) error {
	out, err := os.Stat(output)
	if err != nil {
		return nil
	}
	for _, path := range inputs {
		if isDir(path) && filepath.Ext(output) == ".xtop" {
			path = filepath.Join(path, filepath.Base(output))
		}
		in, err := os.Stat(path)
		if path == "-" {
			in, err = os.Stdin.Stat()
		}
		if err == nil && os.SameFile(in, out) {
			return fault.New("Give -o another name", "%s is the recording being read", output)
		}
	}
	return nil
}
