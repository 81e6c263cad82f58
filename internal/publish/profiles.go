package publish

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"xtop/internal/format"
	"xtop/recorder"
	"xtop/recorder/convert"
	"xtop/recorder/query"
)

// pushed are the weights that an endpoint gets, of those that the session has. Wall time is two of them together.
var pushed = []query.Weight{query.CPU, query.GPU, query.OffCPU, query.Allocated, query.Hits}

// profiles cuts a session into requests.
type profiles struct {
	queue   *queue
	values  *queue // of polled variables; nil if there is nowhere to send them
	window  window
	samples int64 // that the window had when it was encoded
	late    int64 // samples that came after that
}

func (p *profiles) update(s *query.Session, until recorder.Time) {
	o, last := s.Overview(), p.window.Filter
	if !p.window.next(o, until) {
		return
	}
	if last.To != 0 {
		now, _ := samplesIn(s, last)
		p.late += max(0, now-p.samples)
	}
	if o.Trimmed && o.Start > last.To {
		p.queue.count(outcomeTrimmed, 1)
	}
	p.samples, _ = samplesIn(s, p.window.Filter)

	attributes := map[string]any{}
	for _, label := range o.Labels {
		key, value, _ := strings.Cut(label, "=")
		attributes[key] = value
	}
	p.queue.addPacked(convert.OTLP(s, p.window.Filter, pushed, attributes))
	if p.values != nil {
		p.values.addPacked(convert.OTLPMetrics(s, p.window.Filter, attributes))
	}
}

// addPacked compresses a request, and passes over nil.
func (q *queue) addPacked(request []byte) {
	if request == nil {
		return
	}
	var body bytes.Buffer
	packer := gzip.NewWriter(&body)
	_, _ = packer.Write(request) // a Buffer takes all
	_ = packer.Close()
	q.add(body.Bytes())
}

// tally counts the requests of both queues.
func (p *profiles) tally() (outcomes map[outcome]int64, lastFailure string) {
	outcomes, lastFailure = p.queue.tally()
	if p.values != nil {
		more, failure := p.values.tally()
		for o, n := range more {
			outcomes[o] += n
		}
		lastFailure = cmp.Or(lastFailure, failure)
	}
	return outcomes, lastFailure
}

func (p *profiles) close(ctx context.Context) {
	if p.queue.close(ctx); p.values != nil {
		p.values.close(ctx)
	}
}

func (p *profiles) summary(host string) string {
	outcomes, reason := p.tally()
	text := fmt.Sprintf("sent %s to %s", format.Plural(outcomes[outcomeSent], "OTLP request"), host)
	var losses []string
	for _, o := range slices.Sorted(maps.Keys(lossWords)) {
		if outcomes[o] > 0 {
			losses = append(losses, format.Count(outcomes[o])+" "+lossWords[o])
		}
	}
	if len(losses) > 0 && reason != "" {
		losses[len(losses)-1] += " (" + reason + ")"
	}
	if p.late > 0 {
		losses = append(losses, format.Plural(p.late, "sample")+" too late to be sent")
	}
	return strings.Join(append([]string{text}, losses...), "; ")
}
