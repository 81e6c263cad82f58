package convert

import (
	"bufio"
	"slices"

	"xtop/recorder"
)

// The field numbers here are those of Perfetto's TracePacket, TrackDescriptor and TrackEvent.

// A traceWriter writes the packets of one sequence.
type traceWriter struct {
	w      *bufio.Writer
	events int
	tracks int64
	names  table[string]

	interned       message // goes out with the next packet
	body, out, tmp message
}

// The values of TrackEvent.type.
const (
	sliceBegin = iota + 1
	sliceEnd
	instant
	counterValue
)

// packet writes a TracePacket that holds payload in field.
func (t *traceWriter) packet(at recorder.Time, field int, payload message) {
	const stateCleared, needsState = 1, 2
	flags := needsState
	if t.body == nil {
		flags |= stateCleared
	}
	t.body = t.body[:0].index(10, 1).index(13, flags).child(field, payload)
	if at != 0 {
		t.body = t.body.int(8, int64(at))
		t.events++
	}
	if len(t.interned) > 0 {
		t.body, t.interned = t.body.child(12, t.interned), t.interned[:0]
	}
	t.out = t.out[:0].child(1, t.body)
	_, _ = t.w.Write(t.out) // Flush reports it
}

// track describes a new track, and returns its id.
func (t *traceWriter) track(descriptor message) int64 {
	t.tracks++
	t.packet(0, 60, descriptor.int(1, t.tracks))
	return t.tracks
}

func under(parent int64, name string) message { return message{}.text(2, name).int(5, parent) }

// event writes a TrackEvent. more holds its further fields.
func (t *traceWriter) event(at recorder.Time, kind int, track int64, name string, more message) {
	t.tmp = append(t.tmp[:0].index(9, kind).int(11, track), more...)
	if name != "" {
		id, added := t.names.add(name)
		if added {
			t.interned = t.interned.child(2, message{}.index(1, id+1).text(2, name))
		}
		t.tmp = t.tmp.index(10, id+1)
	}
	t.packet(at, 11, t.tmp)
}

func (m message) intArgument(name string, v int64) message {
	return m.child(4, message{}.text(10, name).int(4, v))
}

func (m message) textArgument(name, v string) message {
	if v == "" {
		return m
	}
	return m.child(4, message{}.text(10, name).text(6, v))
}

// A row holds slices that may overlap. Those of one track must nest, so it adds tracks, which Perfetto shows as one.
type row struct {
	parent int64
	name   string
	tracks []rowTrack
}

type rowTrack struct {
	id   int64
	free recorder.Time
}

// mostRowTracks is above the warps that an SM holds. Past it, a slice is drawn as an instant.
const mostRowTracks = 256

func (t *traceWriter) slice(r *row, from, to recorder.Time, name string, more message) {
	i := slices.IndexFunc(r.tracks, func(track rowTrack) bool { return track.free <= from })
	if i < 0 && len(r.tracks) == mostRowTracks {
		t.event(from, instant, r.tracks[0].id, name, more.intArgument("duration_ns", int64(to-from)))
		return
	}
	if i < 0 {
		i, r.tracks = len(r.tracks), append(r.tracks, rowTrack{id: t.track(under(r.parent, r.name))})
	}
	r.tracks[i].free = to
	t.event(from, sliceBegin, r.tracks[i].id, name, more)
	t.event(to, sliceEnd, r.tracks[i].id, "", nil)
}
