package cli

import (
	"cmp"
	"context"
	"os"
	"path/filepath"
	"strings"
	"time"

	"xtop/internal/cluster"
	"xtop/internal/format"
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
	inDir := strings.HasSuffix(out.path, "/") || isDir(out.path)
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
	return " See it with: xtop replay " + format.ShellWord(d.path)
}
