package session

import (
	"context"
	"slices"

	"xtop/probes/requests"
	"xtop/recorder"
)

var tlsCollector, httpCollector = requestCollector(requests.TLS), requestCollector(requests.Sockets)

func requestCollector(source *requests.Source) collector {
	return collector{
		name: source.Probe, optIn: true, injects: true, holdsCommand: true, check: source.Check,
		run: func(ctx context.Context, r run) error {
			return source.Run(ctx, requests.Config{Job: r.job, Sink: r.sink, Bodies: r.options.Bodies, Started: r.started})
		},
	}
}

// RecordsRequests reports whether a probe that sees HTTP requests has been named. The recording is then kept
// clear of credentials, which command lines and source lines may also hold.
func (o Options) RecordsRequests() bool {
	return slices.Contains(o.Probes, tlsCollector.name) || slices.Contains(o.Probes, httpCollector.name)
}

// masked returns the sink through which events reach the recording.
func (s *Session) masked(recording recorder.Sink) recorder.Sink {
	if s.options.RecordsRequests() {
		return commandMasker{recording}
	}
	return recording
}

// A commandMasker passes events on, with their command lines masked.
type commandMasker struct{ next recorder.Sink }

func (m commandMasker) Emit(event recorder.Event) {
	if p, ok := event.(*recorder.Process); ok {
		masked := *p
		masked.Command = requests.MaskCommand(p.Command)
		event = &masked
	}
	m.next.Emit(event)
}
