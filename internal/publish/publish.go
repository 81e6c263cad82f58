// Package publish feeds a growing recording to other systems: profiles to an OTLP endpoint, and metrics to Prometheus.
// It reads through queries, as a view does, so a slow or absent peer never holds up collection.
package publish

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/http"
	"strconv"
	"strings"
	"syscall"
	"time"

	"xtop/internal/fault"
	"xtop/recorder"
	"xtop/recorder/query"
)

const (
	// lag is how old a moment must be to be published. Events reach the recording late, the GPU's most of all.
	lag = 3 * time.Second
	// metricsEvery is how often the metrics are worked out. A scrape only copies them.
	metricsEvery = 2 * time.Second
)

// Config says where to publish. Its zero value sends nothing and listens nowhere.
type Config struct {
	Endpoint *Endpoint
	Every    time.Duration // the length of a profile
	Listen   string        // the address for metrics, from ParseAddress
	// Warn gets each new reason why profiles are not getting through.
	Warn func(text string)
}

// A Publisher follows one recording.
type Publisher struct {
	config   Config
	listener net.Listener // nil without metrics
	server   *http.Server
	metrics  *metrics
	profiles *profiles // nil without an endpoint

	session    *query.Session
	stop, done chan struct{}
}

// ParseAddress reads PORT or HOST:PORT, and adds offset to the port unless that is 0. Without a host it is loopback.
func ParseAddress(text string, offset int) (string, error) {
	host, port, err := net.SplitHostPort(text)
	if !strings.Contains(text, ":") {
		port, err = text, nil
	}
	n, portErr := strconv.ParseUint(port, 10, 16)
	if err != nil || portErr != nil {
		return "", errors.New("want a port, or HOST:PORT such as 0.0.0.0:9464")
	}
	if n != 0 {
		n += uint64(offset)
	}
	return net.JoinHostPort(cmp.Or(host, "127.0.0.1"), strconv.FormatUint(n, 10)), nil
}

// New opens the port for metrics, so that a mistake shows before anything is attached to.
func New(c Config) (p *Publisher, err error) {
	p = &Publisher{config: c, metrics: newMetrics()}
	if c.Listen == "" {
		return p, nil
	}
	if p.listener, err = net.Listen("tcp", c.Listen); err != nil {
		if errno, ok := errors.AsType[syscall.Errno](err); ok {
			err = errno
		}
		return nil, fault.New("Give --metrics another port or address", "cannot serve metrics on %s: %w", c.Listen, err)
	}
	return p, nil
}

// Active reports whether there is anything to publish to.
func (p *Publisher) Active() bool { return p.listener != nil || p.config.Endpoint != nil }

// MetricsURL returns where the metrics are, or nothing.
func (p *Publisher) MetricsURL() string {
	if p.listener == nil {
		return ""
	}
	return "http://" + p.listener.Addr().String() + "/metrics"
}

// Start follows a recording until Close.
func (p *Publisher) Start(recording query.Growing) (err error) {
	if !p.Active() {
		return nil
	}
	if p.session, err = query.Follow(recording); err != nil {
		return err
	}
	var push, measure <-chan time.Time
	if p.config.Endpoint != nil {
		p.profiles, push = &profiles{queue: p.config.Endpoint.queue(p.config.Warn)}, time.Tick(p.config.Every)
		if metrics := p.config.Endpoint.forMetrics(); metrics != nil {
			p.profiles.values = metrics.queue(p.config.Warn)
		}
	}
	if p.listener != nil {
		p.metrics.update(p.session, p.advance(lag), p.profiles)
		p.server, measure = p.metrics.serve(p.listener), time.Tick(metricsEvery)
	}
	p.stop, p.done = make(chan struct{}), make(chan struct{})
	go func() {
		defer close(p.done)
		for {
			select {
			case <-push:
				p.profiles.update(p.session, p.advance(lag))
			case <-measure:
				p.metrics.update(p.session, p.advance(lag), p.profiles)
			case <-p.stop:
				return
			}
		}
	}()
	return nil
}

// advance takes in new events, and returns the time up to which they can be taken for complete.
func (p *Publisher) advance(lag time.Duration) recorder.Time {
	_ = p.session.Refresh() // fails only once the session is closed
	return p.session.Overview().End.Add(-lag)
}

// Close pushes the rest of the recording, which should be closed by now, and tries until ctx ends. It returns a sentence
// on the profiles, or nothing without an endpoint. It may be called again.
func (p *Publisher) Close(ctx context.Context) (summary string) {
	if p.listener != nil {
		_ = p.listener.Close() // perhaps for the second time
	}
	if p.session == nil {
		return ""
	}
	close(p.stop)
	<-p.done
	if p.server != nil {
		_ = p.server.Close() // the listener is closed already
	}
	if p.profiles != nil {
		p.profiles.update(p.session, p.advance(0))
		p.profiles.close(ctx)
		summary = p.profiles.summary(p.config.Endpoint.Host())
	}
	_ = p.session.Close() // only read
	p.session = nil
	return summary
}

// A window steps through a session in ranges that join.
type window struct{ query.Filter }

// next moves on to the range that ends at until, unless that would hold no time.
func (w *window) next(o query.Overview, until recorder.Time) bool {
	if len(o.Hosts) == 0 || until <= max(w.To, o.Start) {
		return false
	}
	w.From, w.To = w.To, until
	return true
}

func samplesIn(s *query.Session, f query.Filter) (samples int64, cpu time.Duration) {
	for _, u := range s.Usage(f) {
		samples, cpu = samples+u.Samples, cpu+u.CPUTime
	}
	return samples, cpu
}
