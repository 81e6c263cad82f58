//go:build unix

package cli

import (
	"os"
	"slices"
	"strconv"

	"github.com/spf13/pflag"

	"xtop/internal/fault"
	"xtop/internal/session"
	"xtop/probes/watch"
	"xtop/recorder"
)

// variableFlags name the variables to watch and to poll.
type variableFlags struct{ watches, polls []string }

func (f *variableFlags) addTo(flags *pflag.FlagSet, o *session.Options) {
	flags.StringArrayVar(&f.watches, "watch", nil, "show who writes a `VARIABLE` or 0xADDRESS,LENGTH, and its value; add ,rw for reads too (up to 4)")
	flags.StringArrayVar(&f.polls, "poll", nil, "record the value of a `VARIABLE`, or of a struct's fields, with no trap (repeatable)")
	flags.Var(parsed(&o.PollHz, "HZ", strconv.Itoa(watch.DefaultHz), between(1, watch.MaxHz)), "poll-rate", "how often variables are read")
}

func (f *variableFlags) apply(o *session.Options) (err error) {
	if o.Watches, err = parseVariables("watch", f.watches); err != nil {
		return err
	}
	if n := len(o.Watches); n > watch.Registers {
		return usagef("--watch is given %d times, and the processor has only %d watchpoints; --poll shows any number of values", n, watch.Registers)
	}
	if o.Polls, err = parseVariables("poll", f.polls); slices.ContainsFunc(o.Polls, watch.Spec.Traps) {
		return usagef("--poll only reads values; r, w and rw are for --watch")
	}
	return err
}

func parseVariables(flag string, texts []string) (specs []watch.Spec, err error) {
	for _, text := range texts {
		spec, err := watch.Parse(text)
		if err != nil {
			return nil, usagef("invalid --%s %q: %w", flag, text, err)
		}
		if i := slices.IndexFunc(specs, spec.Repeats); i < 0 {
			specs = append(specs, spec)
		} else if specs[i] != spec {
			return nil, usagef("--%s %q names a variable a second time; give it once", flag, text)
		}
	}
	return specs, nil
}

// unfollowed returns an error if a flag's variables all came to nothing.
func unfollowed(o session.Options, statuses []recorder.ProbeStatus) error {
	asked := map[string]bool{recorder.WatchProbe: len(o.Watches) > 0, recorder.PollProbe: len(o.Polls) > 0}
	for _, status := range statuses {
		if asked[status.Name] && (status.State == recorder.ProbeWaiting || status.State == recorder.ProbeUnavailable) {
			return fault.New(status.Remedy, "--%s recorded nothing: %s", status.Name, status.Cause)
		}
	}
	return nil
}

// warnOfVariables is for a started command, whose status xtop exits with. The summary tells of a probe that has failed.
func (r *recording) warnOfVariables(o session.Options) {
	waiting := slices.DeleteFunc(r.Statuses(), func(s recorder.ProbeStatus) bool { return s.State != recorder.ProbeWaiting })
	if err := unfollowed(o, waiting); err != nil {
		say(os.Stderr, "%v", err)
	}
}
