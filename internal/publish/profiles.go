package publish

import (
	"bytes"
	"compress/gzip"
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
var pushed = []query.Weight{query.CPU, query.GPU, query.OffCPU, query.Allocated}

// profiles cuts a session into requests.
type profiles struct {
	queue   *queue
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
	if request := convert.OTLP(s, p.window.Filter, pushed, attributes); request != nil {
		var body bytes.Buffer
		packer := gzip.NewWriter(&body)
		_, _ = packer.Write(request) // a Buffer takes all
		_ = packer.Close()
		p.queue.add(body.Bytes())
	}
}

func (p *profiles) summary(host string) string {
	outcomes, reason := p.queue.tally()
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
