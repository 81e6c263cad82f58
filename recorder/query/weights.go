package query

import (
	"maps"
	"math"
	"slices"

	"xtop/recorder"
	"xtop/recorder/internal/wire"
)

// Weight says what a profile measures.
type Weight int

// The weights of a profile.
const (
	CPU             Weight = iota // samples
	GPU                           // nanoseconds on a GPU
	OffCPU                        // nanoseconds for which threads were blocked or waited for a core
	Wall                          // nanoseconds on and off the CPU
	Allocated                     // bytes
	Live                          // bytes allocated in the range and not freed in it
	Faults                        // page faults
	Hits                          // of a watched variable
	DeviceAllocated               // bytes of GPU memory
	DeviceLive
	Hot  // resident bytes that were touched in an interval, on average
	Cold // and that were not
)

// IsTime reports whether the weight's unit is nanoseconds.
func (w Weight) IsTime() bool { return w == GPU || w.HasWaits() }

// IsBytes reports whether the weight's unit is bytes.
func (w Weight) IsBytes() bool {
	return w == Allocated || w == Live || w == DeviceAllocated || w == DeviceLive || w.IsHeat()
}

// IsHeat reports whether the weight comes from the heat probe.
func (w Weight) IsHeat() bool { return w == Hot || w == Cold }

// HasWaits reports whether the weight includes time off the CPU.
func (w Weight) HasWaits() bool { return w == OffCPU || w == Wall }

// String says in words what is weighed.
func (w Weight) String() string {
	return [...]string{
		"CPU time", "GPU time", "off-CPU time", "wall time", "allocated memory", "live memory", "page faults", "hits",
		"allocated GPU memory", "live GPU memory", "hot memory", "cold memory",
	}[w]
}

// A clip is the range to which rows are cut. The rows of a summary have no times, and get one that cuts nothing.
type clip wire.Range

var noClip = clip{From: math.MinInt64, To: math.MaxInt64}

// of returns the nanoseconds that it keeps of a stretch, which is given in microseconds.
func (c clip) of(start int64, length uint64) int64 {
	from := 1000 * start
	last := from + 1000*int64(min(length, math.MaxInt64/4000)) - 1
	return max(0, min(last, c.To)-max(from, c.From)+1)
}

// eachWeights passes to read the chunks and summaries that cover the selection. read reports nothing of a chunk once
// the decoder has failed.
func (sel *selection) eachWeights(read func(*wire.Decoder, clip)) {
	sel.read(sel.weightChunks, func(d *wire.Decoder) { read(d, noClip) }, func(c chunk) error {
		return sel.file.decode(c, func(d *wire.Decoder) { read(d, clip(sel.times)) })
	})
}

// optionalStack is stack for events that may have none.
func (b *builder) optionalStack(id uint32, n int64) uint32 {
	if id == 0 {
		return b.noStack()
	}
	return b.stack(id, n)
}

func (b *builder) noStack() uint32 { return b.tree.child(0, b.label(marker(NoStack))) }

func (b *builder) charge(branch uint32, weight int64) {
	b.tree.branches[branch].self += weight
	b.Total += weight
}

// amountSigns says how the kinds of amount count in each weight.
var amountSigns = map[Weight]map[recorder.AmountKind]int64{
	Allocated:       {recorder.AmountAllocated: 1},
	Live:            {recorder.AmountAllocated: 1, recorder.AmountFreed: -1},
	DeviceAllocated: {recorder.AmountDeviceAllocated: 1},
	DeviceLive:      {recorder.AmountDeviceAllocated: 1, recorder.AmountDeviceFreed: -1},
	Faults:          {recorder.AmountFaults: 1},
	Hits:            {recorder.AmountHits: 1},
}

func (b *builder) addAmounts(s *Session, f Filter) {
	sums, signs := map[uint32]int64{}, amountSigns[b.Weight]
	s.visit(f, func(sel *selection) {
		if len(sel.weightChunks) == 0 {
			return
		}
		b.enter(sel)
		wanted := sel.wantedLanes(false)
		sel.eachWeights(func(d *wire.Decoder, c clip) {
			for _, a := range wire.Get[wire.Amount](d, wire.TableAmounts) {
				if sign := signs[recorder.AmountKind(a.Kind)]; sign != 0 && *entry(wanted, a.Lane) && wire.Range(c).Has(1000*a.Time) {
					sums[b.optionalStack(a.Stack, max(0, sign)*int64(1+a.More))] += sign * int64(a.Value)
					b.Estimated = b.Estimated || a.Sampled
				}
			}
		})
	})
	for _, branch := range slices.Sorted(maps.Keys(sums)) {
		b.charge(branch, max(0, sums[branch])) // a stack can free what it allocated before the range
	}
}
