//go:build unix

package cli

import (
	"cmp"
	"context"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"

	"xtop/internal/experiments"
	"xtop/internal/fault"
	"xtop/internal/format"
	"xtop/internal/session"
	"xtop/recorder"
	"xtop/recorder/query"
	"xtop/recorder/report"
)

type causalFlags struct {
	plan     experiments.Plan
	collect  collectFlags
	out      outputFlags
	duration time.Duration
	asJSON   bool
}

func causalCommand() *cobra.Command {
	var f causalFlags
	cmd := &cobra.Command{
		Use:   "causal --progress POINT [flags] (PID | -- COMMAND...)",
		Short: "Predict by experiments what making each function faster would gain",
		Long: "Speed regions up virtually, by holding back the rest of the job, and count visits to a progress point. It runs\n" +
			"until the job ends, -d runs out or Ctrl-C is pressed, and slows the job meanwhile. Without --progress it suggests points.\n\n" +
			"Points:  [ret:][LIBRARY:]FUNCTION, usdt:PROVIDER:NAME, syscall:NAME, [ret:]py:FUNCTION, gpu:KERNEL, gpu:graph\n" +
			"Regions: [self:][LIBRARY:]FUNCTION, FILE:LINE, [self:]py:FUNCTION, wait:FUNCTION, wait:lock, wait:disk, wait:sleep, gpu:KERNEL",
		Example: "  xtop causal --progress handle_request -d 60s 48213\n" +
			"  xtop causal --progress py:train_step --region py:load --region gpu:gemm --speedup 30 48213",
		GroupID:           groupLive,
		Args:              oneTarget,
		ValidArgsFunction: completeProcesses,
		RunE:              f.run,
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&f.plan.Progress, "progress", "", "the `POINT` that is reached once for each unit of work")
	flags.StringVar(&f.plan.Until, "until", "", "measure the latency from --progress to this `POINT`, not throughput")
	flags.StringArrayVar(&f.plan.Regions, "region", nil, "a `REGION` to try (repeatable; default: candidates from the profile)")
	flags.Var(list(&f.plan.Speedups, between(0, experiments.MaxSpeedup)), "speedup", "the percentages of a region's time to remove; the first ranks (default 50,25,75)")
	choiceFlag(cmd, &f.plan.Backend, "backend", experiments.Portable, "what holds threads back", []string{experiments.Portable, experiments.SchedExt})
	flags.Var(parsed(&f.plan.Window, "DURATION", "100ms", parseSpan), "window", "the least time to measure each experiment for")
	flags.VarP(parsed(&f.duration, "DURATION", "", parseSpan), "duration", "d", "stop after this long, and end a started command")
	flags.BoolVar(&f.asJSON, "json", false, "print the result as report --view causal --json does")
	f.out.addTo(cmd, "the `FILE` to write (default: xtop-<name>-<time>.xtop)")
	f.collect.addTo(cmd)
	return cmd
}

func (f *causalFlags) run(cmd *cobra.Command, args []string) error {
	if err := experiments.Refusal(); err != nil {
		return err
	}
	config, err := f.collect.config()
	switch problem := f.plan.Check(); {
	case err != nil:
		return err
	case problem != nil:
		return usagef("%w", problem)
	case config.NoInject:
		return usagef("causal writes hooks into the target, which --no-inject forbids")
	case f.out.path == "-":
		return usagef("a recording cannot go to standard output")
	}
	// Candidates come from these. The others would add their own uneven cost to the windows.
	if config.Experiments = &f.plan; len(config.Probes) == 0 {
		config.Probes = []string{session.ProbeCPU, session.ProbePython, session.ProbeGPU, session.ProbeCUDA}
	}
	if cmd.ArgsLenAtDash() == 0 {
		err = aimAtCommand(&config, args)
	} else {
		err = aimAtProcess(&config, args[0])
	}
	if err != nil {
		return err
	}
	f.out.path = cmp.Or(f.out.path, defaultFileName(config.Name, ".xtop"))
	ctx, stop := untilSignal(cmd.Context())
	defer stop()
	return f.experiment(ctx, config)
}

func (f *causalFlags) experiment(ctx context.Context, config session.Config) error {
	file, err := f.out.create(0o600)
	if err != nil {
		return err
	}
	news := &studyNews{ended: make(chan struct{})}
	config.Output, config.Tap = file.File, news
	s, err := session.Start(ctx, config)
	if err != nil {
		file.settle(err)
		return err
	}
	r := &recording{Session: s, signalled: ctx, file: &file, failed: news.ended}
	if f.duration > 0 {
		r.timeUp = s.After(f.duration)
	}
	var status func() string
	if s.Command() == nil { // a redrawn line would wipe out a started command's own
		status = func() string { return format.Plural(news.experiments.Load(), "experiment") }
	}
	progress := showProgress("experiments on "+config.Name+" to "+f.out.path, status)
	failure := r.collect()
	progress.stop()
	news.mute()
	failure = cmp.Or(s.Close(), failure)
	if r.file != nil {
		r.file.settle(nil)
	}
	result := func() error { return f.print(news) }
	if s.Command() == nil {
		return cmp.Or(failure, result())
	}
	if f.plan.Progress == "" {
		r.expired = true // the command was started only to be looked at
	} else if failure == nil && news.gaveUp() {
		failure = result()
	}
	return r.finishCommand(failure, result)
}

// print gives the result, and fails if there is none.
func (f *causalFlags) print(news *studyNews) error {
	recording, err := query.Open(f.out.path)
	if err != nil {
		return err
	}
	defer recording.Close() //nolint:errcheck // it was only read
	if err := report.Write(os.Stdout, recording, report.Options{View: "causal", JSON: f.asJSON}); err != nil {
		return err
	}
	switch c := recording.Causal(query.Filter{}); {
	case f.plan.Progress == "":
		return usagef("causal needs --progress")
	case c.Experiments > 0 && !news.gaveUp():
		return nil
	case c.Study.Remedy != "":
		return fault.New(c.Study.Remedy, "%s", c.Study.Note)
	case news.gaveUp():
		return fault.New("See: xtop doctor", "%s", c.Study.Note)
	case strings.Join(c.Study.RegionNotes, "") != "":
		return fault.New("Let it run for longer, or name another region with --region", "no experiment was completed")
	}
	return fault.New("Let it run for longer", "no experiment was completed")
}

// studyNews tells the user what keeps the experiments from being made or trusted, as soon as that is known.
type studyNews struct {
	ended       chan struct{} // closed when they end by themselves
	experiments atomic.Int64

	mu    sync.Mutex
	said  []string
	muted bool
	over  bool
}

func (n *studyNews) Emit(event recorder.Event) {
	if _, ok := event.(*recorder.Experiment); ok {
		n.experiments.Add(1)
	}
	study, ok := event.(*recorder.Study)
	if !ok {
		return
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.muted || n.over {
		return
	}
	if !study.Running {
		if n.over = study.Remedy != "" || study.Note != ""; n.over {
			close(n.ended)
		}
		return
	}
	if study.Remedy != "" {
		n.say(study.Note, study.Note+". "+study.Remedy)
	}
	if len(study.Suggestions) > 0 {
		n.say("suggestions", "likely progress points: "+strings.Join(study.Suggestions, ", "))
	}
	for i, note := range study.RegionNotes {
		if note != "" {
			n.say(study.Regions[i], study.Regions[i]+": "+note)
		}
	}
	for _, warning := range study.Warnings {
		topic, _, _ := strings.Cut(warning, ":")
		n.say(topic, "warning: "+warning)
	}
}

// say speaks of each topic once.
func (n *studyNews) say(topic, text string) {
	const most = 100
	if !slices.Contains(n.said, topic) && len(n.said) < most {
		n.said = append(n.said, topic)
		say(os.Stderr, "%s", format.Text(text))
	}
}

func (n *studyNews) mute() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.muted = true
}

func (n *studyNews) gaveUp() bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.over
}
