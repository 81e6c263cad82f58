//go:build unix

package cli

import (
	"cmp"
	"context"
	"os"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"xtop/internal/demo"
	"xtop/internal/session"
	"xtop/recorder/query"
	"xtop/recorder/report"
	"xtop/ui"
)

func demoCommand() *cobra.Command {
	var l live
	var asReport bool
	var duration time.Duration
	cmd := &cobra.Command{
		Use:     "demo",
		Short:   "Start a built-in workload and attach to it",
		GroupID: groupLive,
		Args:    noArguments,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if !asReport && !hasTerminal() {
				say(os.Stderr, "there is no terminal to draw on, so this is the demo's report")
				asReport = true
			}
			if err := l.configure(); err != nil {
				return err
			}
			ctx, stop := untilSignal(cmd.Context())
			defer stop()
			if asReport {
				return l.reportDemo(ctx, duration)
			}
			if err := ui.Check(l.screen.theme, l.screen.color); err != nil {
				return err
			}
			workload, err := demo.Start()
			if err != nil {
				return err
			}
			result, err := l.attach(ctx, strconv.Itoa(workload.PID))
			workload.Stop()
			return l.browse(ctx, result, err)
		},
	}
	cmd.Flags().BoolVar(&asReport, "report", false, "print a report, and draw nothing")
	cmd.Flags().VarP(parsed(&duration, "DURATION", "3s", parseSpan), "duration", "d", "how long the report's recording is")
	l.addTo(cmd)
	return cmd
}

func (l *live) reportDemo(ctx context.Context, duration time.Duration) error {
	workload, err := demo.Start()
	if err != nil {
		return err
	}
	defer workload.Stop()
	config := l.config
	config.PID, config.Name = workload.PID, demo.Name
	s, err := session.Start(ctx, config)
	if err != nil {
		return err
	}
	select {
	case <-ctx.Done():
	case <-s.Done():
	case <-s.After(duration):
	}
	followed, err := query.Follow(s.Writer())
	if err != nil {
		return cmp.Or(s.Close(), err)
	}
	defer followed.Close() //nolint:errcheck // only read
	if err := cmp.Or(s.Close(), followed.Refresh()); err != nil {
		return err
	}
	return report.Write(os.Stdout, followed, report.Options{})
}
