package latency

import (
	"errors"
	"slices"
	"unsafe"

	"github.com/cilium/ebpf"

	"xtop/probes/internal/capture"
	"xtop/probes/internal/collect"
	"xtop/recorder"
)

const (
	maxNames   = 1 << 15
	maxOrigins = 1 << 10
	batchSize  = 1024
)

// A reader takes what the programs have sent and counted.
type reader struct {
	probe     *Probe
	collector *collect.Collector
	object    *capture.Object
	control   *control
	summary   Summary

	names   recent[string]
	texts   recent[string] // by thread, for its next stack
	origins recent[recorder.SlowCall]
	amounts []recorder.Amount // until their interval's scale is known
	trimmer capture.Trimmer
	keys    []Key
	cells   []Cell
}

func newReader(p *Probe, c *collect.Collector, object *capture.Object) *reader {
	return &reader{
		probe: p, collector: c, object: object, summary: Summary{Describe: p.Describe, Sink: c.Sink},
		names: recent[string]{limit: maxNames}, texts: recent[string]{limit: maxOrigins},
		origins: recent[recorder.SlowCall]{limit: maxOrigins},
		keys:    make([]Key, batchSize), cells: make([]Cell, batchSize),
	}
}

func (r *reader) name(object uint64) string {
	switch name, known := r.names.get(object); {
	case known || object == 0:
		return name
	case object == pipes:
		return "pipe"
	}
	return others // the table or the ring was full
}

func (r *reader) takeRecord(kind uint32, record []byte) {
	switch kind {
	case kindName:
		var head nameHead
		if data := capture.Decode(record, &head); int(head.Size) <= len(data) && r.names.put(head.Object, parseName(head.Form, data[:head.Size])) {
			r.control.names.Add(1)
		}
	case kindText:
		var head textHead
		text := capture.Decode(record, &head)
		r.texts.put(uint64(head.TID), cString(text))
	case kindOutcome:
		var o outcome
		capture.Decode(record, &o)
		if origin, ok := r.origins.get(o.Note.Origin); ok {
			origin.Time = o.Time
			r.addCase(o.Note, origin)
		}
	}
}

func (r *reader) takeCapture(c *capture.Capture) {
	n := *(*note)(unsafe.Pointer(&c.Note))
	if keep := r.probe.KernelFrames; keep != nil && keep(n.Key.Op) {
		c.Input.Kernel = r.trimmer.Trim(c.Input.Kernel)
	} else {
		c.Input.Kernel = nil
	}
	// Python frames that were read now would be those of a later moment.
	c.Input.PythonCaptured = true
	slow := recorder.SlowCall{Time: c.Input.Time, PID: c.Process.PID, TID: c.Input.TID, Stack: r.collector.Stack(c.Process, &c.Input)}
	slow.Stack.Frames = slices.Clone(slow.Stack.Frames)
	if n.Weight != 0 {
		r.amounts = append(r.amounts, recorder.Amount{
			Time: slow.Time, PID: slow.PID, TID: slow.TID, Kind: r.probe.Graph, Value: int64(n.Weight), Stack: slow.Stack,
		})
	}
	if n.IsFast != 0 {
		return
	}
	if n.Origin != 0 {
		r.origins.put(n.Origin, slow)
		return
	}
	if slow.Note, _ = r.texts.get(uint64(slow.TID)); slow.Note != "" {
		r.texts.put(uint64(slow.TID), "")
	}
	r.addCase(n, slow)
}

func (r *reader) addCase(n note, slow recorder.SlowCall) {
	slow.Duration = n.Duration
	if r.probe.Explain != nil {
		slow.Note = r.probe.Explain(n.Key.Op, n.Number)
	}
	r.summary.AddCase(n.Key, r.name(n.Key.Object), slow)
}

// flushAmounts emits the stacks up to end, with weights that add up to counts.
func (r *reader) flushAmounts(end recorder.Time, counts map[counter]int64, seen int64) {
	var picks []recorder.Amount
	r.amounts = slices.DeleteFunc(r.amounts, func(a recorder.Amount) bool {
		if a.Time <= end {
			picks = append(picks, a)
		}
		return a.Time <= end
	})
	for _, a := range matchAmounts(picks, counts, seen, end, r.probe.Graph) {
		r.collector.Sink.Emit(&a)
	}
}

// empty moves the cells of a table that is not being filled into the summary.
func (r *reader) empty(table uint32) error {
	cells := r.object.Maps[[...]string{"even", "odd"}[table]]
	for cursor := new(ebpf.MapBatchCursor); ; {
		n, err := cells.BatchLookupAndDelete(cursor, r.keys, r.cells, nil)
		for i, key := range r.keys[:n] {
			r.summary.Add(key, r.name(key.Object), r.cells[i])
		}
		if errors.Is(err, ebpf.ErrKeyNotExist) {
			r.collector.Lose("the kernel's tables were full", r.control.dropped.Swap(0))
			return nil
		} else if err != nil {
			return r.object.Explain(err)
		}
	}
}
