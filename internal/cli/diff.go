package cli

import (
	"errors"
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"xtop/internal/format"
	"xtop/recorder/compare"
	"xtop/recorder/report"
	"xtop/ui"
)

type diffFlags struct {
	filterFlags
	screenFlags
	ranges           [2]stretch
	weight           string
	drift, threshold float64
	json, screen     bool
}

// A stretch is a part of a recording. An end of 0 is the recording's.
type stretch struct {
	text     string
	from, to time.Duration
}

func parseStretch(text string) (s stretch, err error) {
	from, to, found := strings.Cut(text, "-")
	s.text = text
	if from != "" {
		s.from, err = format.ParseClock(from)
	}
	if to != "" && err == nil {
		s.to, err = parseSpan(to)
	}
	if !found || err != nil || s.to != 0 && s.to <= s.from {
		return s, errors.New("want FROM-TO, such as 10-30, 1:00-1:30 or 2m-")
	}
	return s, nil
}

// parseChange is parsePercent for a change, which can be nothing or manyfold.
func parseChange(text string) (float64, error) {
	percent, err := strconv.ParseFloat(strings.TrimSuffix(text, "%"), 64)
	if err == nil && percent >= 0 && percent <= 10000 {
		return percent / 100, nil
	}
	return 0, errors.New("want a percentage from 0 to 10000")
}

func diffCommand() *cobra.Command {
	f := diffFlags{drift: compare.DefaultDrift}
	cmd := &cobra.Command{
		Use:   "diff BEFORE AFTER",
		Short: "Say what changed between two runs, leaving out noise",
		Example: "  xtop diff old.xtop new.xtop --threshold 5\n  xtop diff old.xtop new.xtop --screen\n" +
			"  xtop diff run.xtop --before 0-1:00 --after 9:00-",
		GroupID: groupRecordings,
		Args:    arguments(1, 2, "two recordings, or one with --before and --after"),
		RunE:    f.run,
	}
	flags := cmd.Flags()
	flags.BoolVar(&f.json, "json", false, "print one JSON object")
	flags.Var(parsed(&f.threshold, "PERCENT", "", parseChange), "threshold", "exit with status 3 if anything got worse by this much")
	flags.Var(parsed(&f.drift, "PERCENT", "", parseChange), "drift", "how far the machine's speed may differ between the runs (default 25)")
	flags.Var(parsed(&f.ranges[0], "FROM-TO", "", parseStretch), "before", "the part of BEFORE to compare")
	flags.Var(parsed(&f.ranges[1], "FROM-TO", "", parseStretch), "after", "the part of AFTER to compare")
	choiceFlag(cmd, &f.weight, "weight", "cpu", "what functions are weighted by", slices.Sorted(maps.Keys(weights)))
	flags.BoolVar(&f.screen, "screen", false, "show the differential flame graph")
	f.filterFlags.addTo(cmd)
	f.screenFlags.addTo(cmd)
	return cmd
}

func (f *diffFlags) run(cmd *cobra.Command, paths []string) error {
	gate := cmd.Flags().Changed("threshold")
	if f.screen && !typed(cmd, "screen") && (typed(cmd, "json") || typed(cmd, "threshold")) {
		f.screen = false
	}
	switch {
	case len(paths) == 1 && (f.ranges[0].text == "" || f.ranges[1].text == ""):
		return usagef("diff takes two recordings, or one with --before and --after")
	case len(paths) == 2 && paths[0] == "-" && paths[1] == "-":
		return usagef("standard input can be only one of the two")
	case f.screen && (f.json && typed(cmd, "json") || typed(cmd, "threshold")):
		return usagef("--screen goes with neither --json nor --threshold")
	}
	var sides [2]compare.Side
	for i := range sides {
		filters, err := f.filterFlags, error(nil)
		if r := f.ranges[i]; r.text != "" {
			filters.from, filters.to = r.from, r.to
		}
		if i == len(paths) {
			sides[i].Session = sides[0].Session
			sides[i].Filter, err = filters.resolve(sides[i].Session.Overview())
		} else if sides[i].Session, sides[i].Filter, err = filters.open(paths[i : i+1]); err == nil {
			defer sides[i].Session.Close() //nolint:errcheck // only read
		}
		if err != nil {
			return err
		}
	}
	result, err := compare.Runs(sides[0], sides[1], compare.Options{Weight: weights[f.weight], Drift: f.drift})
	if err != nil {
		return err
	}
	if f.screen {
		return f.show(cmd, paths, sides)
	}
	if err := report.WriteDiff(cmd.OutOrStdout(), result, f.json); err != nil {
		return err
	}
	for i := range paths {
		warnOfGaps(cmd.ErrOrStderr(), sides[i].Session)
	}
	if i := slices.IndexFunc(result.Changes, func(c compare.Change) bool { return c.Exceeds(f.threshold) }); gate && i >= 0 {
		say(cmd.ErrOrStderr(), "the %s %s got worse by %.6g%% or more. See it with --screen, or raise --threshold",
			result.Changes[i].Kind, result.Changes[i].Name, 100*f.threshold)
		return exitStatus(exitWorse)
	}
	if gate && f.threshold > 0 && result.Compared[compare.Function] > 0 && (result.Resolution == 0 || result.Resolution > f.threshold) {
		say(cmd.ErrOrStderr(), "noise hides a change of %.6g%% in any function, so passing says little of them. Record longer, or with a higher -F.", 100*f.threshold)
	}
	return nil
}

func (f *diffFlags) show(cmd *cobra.Command, paths []string, sides [2]compare.Side) error {
	if err := f.check(cmd, "xtop diff "+strings.Join(paths, " ")); err != nil {
		return err
	}
	ctx, stop := untilSignal(cmd.Context())
	defer stop()
	config := f.config()
	config.Session, config.Filter, config.GPUs, config.Weight = sides[1].Session, sides[1].Filter, f.GPUs, weights[f.weight]
	config.Baseline = &ui.Baseline{Session: sides[0].Session, Filter: sides[0].Filter, Name: strings.TrimSpace(format.Text(filepath.Base(paths[0])) + " " + f.ranges[0].text)}
	_, err := ui.Run(ctx, config)
	return err
}
