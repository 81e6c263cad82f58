//go:build unix

package cli

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"xtop/internal/format"
	"xtop/internal/session"
	"xtop/probes/cpu"
	"xtop/probes/funcs"
	"xtop/probes/spans"
	"xtop/recorder"
)

// collectFlags say what to collect, and are the same on every command that does.
type collectFlags struct {
	options              session.Options
	cpuSource, gpuDetail string
	heatSource           string
	spillDir             string
	funcs, spans         []string
	variables            variableFlags
}

func (f *collectFlags) addTo(cmd *cobra.Command) {
	flags, o := cmd.Flags(), &f.options
	flags.SortFlags = false
	flags.VarP(parsed(&o.Hz, "HZ", strconv.Itoa(cpu.DefaultHz), between(1, cpu.MaxHz)), "frequency", "F", "CPU samples a second, of each running thread")
	flags.Var(list(&o.Probes, oneOf(session.Probes)), "probes", "collect only these: "+strings.Join(session.Probes, ", "))
	completeWith(cmd, "probes", session.Probes)
	flags.StringArrayVar(&f.funcs, "func", nil, "count and time the calls of a function, as `[LIBRARY:]SYMBOL` (repeatable)")
	flags.StringArrayVar(&f.spans, "span", nil, "record the calls of a `FUNCTION` or py:NAME as spans, or FROM..TO, or a preset: "+strings.Join(spans.Presets(), ", ")+" (repeatable)")
	f.variables.addTo(flags, o)
	choiceFlag(cmd, &f.cpuSource, "cpu-source", "auto", "where CPU samples come from", []string{"auto", "ebpf", "perf", "stop"})
	choiceFlag(cmd, &f.heatSource, "heat-source", "auto", "how the heat probe finds pages in use", []string{"auto", "idle", "damon", "referenced"})
	choiceFlag(cmd, &f.gpuDetail, "gpu-detail", "auto", "time the kernels that fit the budget, or all, or only count them", []string{"auto", "full", "counts"})
	flags.Var(parsed(&o.Warps, "REGEXP", "", regexp.Compile), "warps", "time every warp of sampled launches of the kernels that match")
	flags.Var(parsed(&o.Budget, "PERCENT", "3", parsePercent), "budget", "the most that the target may be slowed by")
	flags.BoolVar(&o.NoInject, "no-inject", false, "never write to the target, which rules out the cuda probe and --func")
	flags.BoolVar(&o.NoSource, "no-source", false, "keep the target's source lines out of the recording")
	flags.BoolVar(&o.Bodies, "bodies", false, "store the first 16 kB of each body that the tls and http probes see, masked")
	flags.StringVar(&f.spillDir, "spill-dir", "", "the `DIR` where a live session keeps its data (default: one on a local disk)")
	flags.Var(parsed(&o.MaxSize, "SIZE", "", parseSize), "max-size", "drop the oldest data beyond this size (default: 2G live, no limit for record)")
	_ = cmd.MarkFlagDirname("spill-dir") // the flag exists
}

// config returns a session's configuration, still without its target.
func (f *collectFlags) config() (session.Config, error) {
	o := f.options
	if i := slices.IndexFunc(o.Probes, session.Injects); o.NoInject && i >= 0 {
		return session.Config{}, usagef("the %s probe works from inside the target, which --no-inject forbids", o.Probes[i])
	}
	for _, text := range f.funcs {
		var function funcs.Function
		switch function.Library, function.Name = format.SplitFunction(text); {
		case function.Name == "":
			return session.Config{}, usagef("--func takes [LIBRARY:]SYMBOL, not %q", text)
		case o.NoInject:
			return session.Config{}, usagef("--func writes hooks into the target, which --no-inject forbids")
		case !slices.Contains(o.Funcs, function):
			o.Funcs = append(o.Funcs, function)
		}
	}
	for _, text := range slices.Compact(slices.Sorted(slices.Values(f.spans))) {
		spec, err := spans.Parse(text)
		if err != nil {
			return session.Config{}, usagef("invalid --span %q: %w", text, err)
		} else if o.NoInject {
			return session.Config{}, usagef("--span writes hooks into the target, which --no-inject forbids")
		}
		o.Spans = append(o.Spans, spec)
	}
	if err := f.variables.apply(&o); err != nil {
		return session.Config{}, err
	}
	if o.Bodies && !o.RecordsRequests() {
		return session.Config{}, usagef("--bodies needs tls or http in --probes")
	}
	if o.NoInject && o.Warps != nil {
		return session.Config{}, usagef("--warps works from inside the target, which --no-inject forbids")
	}
	if f.heatSource != "auto" {
		if o.HeatSource = recorder.HeatSource(f.heatSource); !slices.Contains(o.Probes, recorder.HeatProbe) {
			return session.Config{}, usagef("--heat-source needs heat in --probes")
		}
	}
	if f.cpuSource != "auto" {
		o.CPUSource = f.cpuSource
	}
	o.GPUFull, o.GPUCountsOnly = f.gpuDetail == "full", f.gpuDetail == "counts"
	return session.Config{Options: o, SpillDir: f.spillDir}, nil
}
