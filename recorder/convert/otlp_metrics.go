package convert

import (
	"math"
	"time"

	"xtop/recorder"
	"xtop/recorder/query"
)

// The field numbers here are those of opentelemetry.proto.metrics.v1.

// OTLPMetrics returns the body of a request to /v1/metrics, or nil if nothing was polled in the range. It has the gauge
// xtop.variable, with a point for each variable and second. The attributes are as for OTLP.
func OTLPMetrics(s *query.Session, f query.Filter, attributes map[string]any) []byte {
	const mostPoints = 60
	o := s.Overview()
	f.From, f.To = o.Span(f)
	length := f.To.Sub(f.From)
	buckets := min(max(1, int(length.Round(time.Second)/time.Second)), mostPoints)
	var gauge message
	for _, v := range s.Variables(f, buckets) {
		labels := message{}.child(7, otlpAttribute("name", v.Name)).child(7, otlpAttribute("pid", v.PID))
		for i, b := range v.Buckets {
			if !b.Known {
				continue
			}
			at := o.Wall.Add(f.From.Sub(o.Start) + length/time.Duration(buckets)*time.Duration(i+1))
			point := append(message{}.fixed(3, at.UnixNano()), labels...)
			if n := b.Last; n.Kind == recorder.Float || n.Kind == recorder.Unsigned && n.Bits < 0 {
				point = point.fixed(4, int64(math.Float64bits(n.Float())))
			} else {
				point = point.fixed(6, n.Bits)
			}
			gauge = gauge.child(1, point)
		}
	}
	if gauge == nil {
		return nil
	}
	metric := message{}.text(1, "xtop.variable").text(2, "A polled variable of the target.").child(5, gauge)
	scope := message{}.child(1, message{}.text(1, "xtop")).child(2, metric)
	return message{}.child(1, message{}.child(1, otlpResource(o, attributes)).child(2, scope))
}
