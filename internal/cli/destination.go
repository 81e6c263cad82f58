package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/spf13/cobra"

	"xtop/internal/cluster"
	"xtop/internal/publish"
	"xtop/recorder"
)

const (
	// defaultSpillSize bounds a live session, which nobody asked to keep, when --max-size does not.
	defaultSpillSize = 2 << 30
	// defaultSeriesSize does the same for --rotate.
	defaultSeriesSize = 1 << 30
	// bufferSize bounds a recording that is only read on its way somewhere else.
	bufferSize = 128 << 20
	// lastPush is how long record waits at its end for an OTLP endpoint.
	lastPush = 5 * time.Second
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
	f.out.addTo(cmd, "the `FILE` to write, or a directory that ends in / (default: xtop-<name>-<time>.xtop)")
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

// A destination is where a recording goes: a file or a series of them, and perhaps other systems.
type destination struct {
	*recordFlags
	place     cluster.Place
	publisher *publish.Publisher
	// options are those of the recording's first home, which is direct, or else a buffer that the caller makes.
	options recorder.Options
	direct  *os.File

	path   string  // for messages: the file, or the series' directory
	file   *output // nil for a series
	series *recorder.Series
}

// prepare checks all that does not depend on the target. The caller must close what it returns.
func (f *recordFlags) prepare(place cluster.Place, maxSize int64) (_ *destination, err error) {
	if f.out.path == "-" {
		return nil, usagef("a recording cannot go to standard output")
	}
	if f.flight && f.otlp+f.metrics != "" {
		return nil, usagef("--flight holds back the events that --otlp and --metrics publish")
	}
	d := &destination{recordFlags: f, place: place, options: recorder.Options{MaxSize: maxSize, Labels: place.Labels, Flight: f.flight}}
	for _, label := range f.labels {
		d.options.Labels = withLabel(d.options.Labels, label)
	}
	if f.rotate > 0 {
		d.options.MaxSize = cmp.Or(maxSize, defaultSeriesSize)
		d.options.Segments = recorder.SeriesSegments(f.rotate, d.options.MaxSize)
	}

	config := publish.Config{Every: f.pushEvery, Warn: func(text string) { say(os.Stderr, "%s", text) }}
	headers := os.Getenv(publish.HeadersVariable)
	_ = os.Unsetenv(publish.HeadersVariable) // it is not for a started command, or for ssh
	if f.otlp != "" {
		if config.Endpoint, err = publish.ParseEndpoint(f.otlp, headers); err != nil {
			return nil, usageError{err}
		}
	}
	if f.metrics != "" {
		if config.Listen, err = publish.ParseAddress(f.metrics, place.Local); err != nil {
			return nil, usagef("invalid --metrics %q: %w", f.metrics, err)
		}
	}
	d.publisher, err = publish.New(config)
	return d, err
}

// open names and creates the output, for a target on a host.
func (d *destination) open(name, host string) error {
	out := d.out
	inDir := strings.HasSuffix(out.path, "/") || isDir(out.path) && (d.rotate > 0 || d.place.Unit != "")
	if inDir {
		if err := os.MkdirAll(out.path, 0o777); err != nil {
			return cannotWrite(out.path, err)
		}
	}
	_, err := os.Stat(out.path)
	special := err == nil && !inDir && !isRegular(out.path)
	suffix := d.place.Suffix(safeName(host))
	switch {
	case special && d.rotate > 0:
		return usagef("--rotate needs -o to be a directory or the name of a file")
	case special:
	case out.path != "" && !inDir:
		out.path = d.place.Own(out.path)
	case d.rotate > 0:
		out.path = filepath.Join(out.path, "xtop-"+safeName(name)+suffix)
	case inDir || d.place.Unit != "":
		out.path = unusedPath(filepath.Join(out.path, timedStem(name)+suffix), ".xtop")
	default:
		out.path = defaultFileName(name, ".xtop")
	}

	if d.rotate > 0 {
		d.path, d.series = filepath.Dir(out.path), recorder.NewSeries(strings.TrimSuffix(out.path, ".xtop"), d.rotate, d.options.MaxSize)
		d.options.Copy, d.options.MaxSize = d.series, bufferSize
		return nil
	}
	file, err := out.create(0o600)
	if err != nil {
		return err
	}
	d.path, d.file = file.Name(), &file
	if special && d.publisher.Active() { // it cannot be read back
		d.options.Copy, d.options.MaxSize = file.File, bufferSize
	} else {
		d.direct = file.File
	}
	return nil
}

// settle keeps the new file, or after a failure puts back the one that it replaced. It returns err.
func (d *destination) settle(err error) error {
	if d.file != nil {
		d.file.settle(err)
	}
	return err
}

// publish starts pushing and serving what is being recorded.
func (d *destination) publish(recording growing) error {
	if url := d.publisher.MetricsURL(); url != "" {
		say(os.Stderr, "serving metrics at %s", url)
	}
	return d.publisher.Start(recording)
}

type growing interface {
	Tail() (*recorder.Tail, error)
	Size() int64
}

// size returns what the recording takes on disk.
func (d *destination) size(recording growing) int64 {
	if d.series != nil {
		return d.series.Size()
	}
	return recording.Size()
}

// close ends publishing, once the recording is closed. It may be called again.
func (d *destination) close() {
	ctx, cancel := context.WithTimeout(context.Background(), lastPush)
	defer cancel()
	if summary := d.publisher.Close(ctx); summary != "" {
		say(os.Stderr, "%s", summary)
	}
}

// howToSee ends a summary.
func (d *destination) howToSee() string {
	if d.series == nil && !isRegular(d.path) {
		return ""
	}
	return " See it with: xtop replay " + shellWord(d.path)
}

// defaultFileName gives "xtop-<name>-<time>" and the extension.
func defaultFileName(name, extension string) string { return unusedPath(timedStem(name), extension) }

func timedStem(name string) string {
	return "xtop-" + safeName(name) + time.Now().Format("-20060102-150405")
}

// safeName keeps little of a name that the target or another host chose.
func safeName(name string) string {
	safe := []rune(strings.Map(func(r rune) rune {
		if unicode.IsLetter(r) || unicode.IsDigit(r) || strings.ContainsRune("-_.", r) {
			return r
		}
		return '_'
	}, filepath.Base(name)))
	if len(safe) > 40 { // a pod's name differs from its siblings' at the end
		safe = slices.Delete(safe, 30, len(safe)-10)
	}
	return string(safe)
}

func unusedPath(stem, extension string) string {
	if _, err := os.Lstat(stem + extension); err == nil { // recorders that start together
		return fmt.Sprintf("%s-%d%s", stem, os.Getpid(), extension)
	}
	return stem + extension
}
