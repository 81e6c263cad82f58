package cli

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"xtop/internal/cluster"
	"xtop/internal/publish"
)

// recordFlags say for how long to record, and where to.
type recordFlags struct {
	out              outputFlags
	duration, rotate time.Duration
	labels           []string
	otlp, metrics    string
	pushEvery        time.Duration
	flight           bool
}

func (f *recordFlags) addTo(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.SortFlags = false
	f.out.addTo(cmd, "the `FILE` to write, or a directory (default: xtop-<name>-<time>.xtop)")
	flags.VarP(parsed(&f.duration, "DURATION", "", parseSpan), "duration", "d", "stop after this long, and end a started command")
	flags.BoolVar(&f.flight, "flight", false, "keep events only around slow spans, and otherwise their sums")
	flags.Var(parsed(&f.rotate, "DURATION", "", parseInterval), "rotate", "begin a new file this often, and remove the oldest beyond --max-size, or else 1G")
	flags.Var(&value{kind: "KEY=VALUE", set: f.addLabel}, "label", "label the recording, its profiles and its metrics (repeatable)")
	flags.StringVar(&f.otlp, "otlp", "", "push profiles to this `URL`, as OTLP over HTTP, with the headers in "+publish.HeadersVariable)
	flags.Var(parsed(&f.pushEvery, "DURATION", "10s", parseInterval), "otlp-interval", "the length of each pushed profile")
	flags.StringVar(&f.metrics, "metrics", "", "serve Prometheus metrics on `[HOST:]PORT`; without a host, on loopback")
}

func parseInterval(text string) (time.Duration, error) {
	span, err := parseSpan(text)
	if err != nil || span < time.Second {
		return 0, errors.New("want a time of a second or more, such as 10s or 1h")
	}
	return span, nil
}

var labelPattern = regexp.MustCompile(`^[A-Za-z][\w.-]*=.`)

func (f *recordFlags) addLabel(text string) error {
	if !labelPattern.MatchString(text) || len(text) > cluster.MaxLabel {
		return fmt.Errorf("want KEY=VALUE, such as team=vision, in at most %d bytes", cluster.MaxLabel)
	}
	f.labels = withLabel(f.labels, text)
	return nil
}

// withLabel adds a label, in place of any with its key.
func withLabel(labels []string, label string) []string {
	key, _, _ := strings.Cut(label, "=")
	return append(slices.DeleteFunc(labels, func(old string) bool { return strings.HasPrefix(old, key+"=") }), label)
}
