package query

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"xtop/internal/format"
	"xtop/recorder"
)

// Warps is the timeline of one launch, and what it shows. Times count from the start of its first warp.
type Warps struct {
	WarpLaunch
	All  []recorder.Warp // in the order of the grid
	Lost int             // launched warps with no record

	OnSMs []SMWarps // by number, the idle ones too

	Shortest, Median, P90, P99, Longest time.Duration // of warps
	MedianBlock                         time.Duration
	SlowestBlocks                       []Block

	// Waves is the number of blocks over the number that were resident at once on a full GPU.
	Waves float64
	// Resident is the mean number of warps on an SM.
	Resident float64
	// Imbalance is the time for which the busiest SM had warps, over that of the median SM that had any.
	Imbalance float64
	// The last Tail of the launch runs on TailSMs SMs at most. Of all such pairs, this one leaves the most time idle.
	Tail    time.Duration
	TailSMs int

	Verdict WarpVerdict
	Meaning string // the verdict in a sentence
}

// SMWarps is the part of a launch that one SM ran.
type SMWarps struct {
	Warps     []int32 // indexes in All, by start
	Busy, End time.Duration
}

// A Block is a block's stay on an SM.
type Block struct {
	Index, SM  int
	Start, End time.Duration
}

// Duration returns how long the block stayed.
func (b Block) Duration() time.Duration { return b.End - b.Start }

// A WarpVerdict names what limits a launch's use of the SMs.
type WarpVerdict string

// The verdicts.
const (
	WarpsEven       WarpVerdict = "even"
	WarpsSlowBlock  WarpVerdict = "slow block"
	WarpsImbalanced WarpVerdict = "imbalance"
	WarpsFewBlocks  WarpVerdict = "few blocks"
	WarpsLastWave   WarpVerdict = "partial wave"
	WarpsIncomplete WarpVerdict = "incomplete"
)

const (
	slowestBlocks = 5
	mostSMs       = 1024
)

// At converts ticks to time.
func (w *Warps) At(ticks uint32) time.Duration { return time.Duration(ticks) * w.Tick }

// BlockName spells a block's place in the grid: "(17,0,0)".
func (w *Warps) BlockName(index int) string {
	return fmt.Sprintf("(%d,%d,%d)", index%w.Grid[0], index/w.Grid[0]%w.Grid[1], index/w.Grid[0]/w.Grid[1])
}

func newWarps(launch WarpLaunch, all []recorder.Warp) *Warps {
	w := &Warps{WarpLaunch: launch, All: all, OnSMs: make([]SMWarps, min(max(launch.SMs, 1), mostSMs))}
	durations := make([]uint32, 0, len(all))
	w.Span = w.Tick
	for i, warp := range all {
		if warp.SM >= mostSMs {
			all[i].SM = recorder.LostSM
			continue
		}
		for int(warp.SM) >= len(w.OnSMs) { // the numbers can have gaps
			w.OnSMs = append(w.OnSMs, SMWarps{})
		}
		w.OnSMs[warp.SM].Warps = append(w.OnSMs[warp.SM].Warps, int32(i))
		durations = append(durations, warp.End-warp.Start)
		w.Span = max(w.Span, w.At(warp.End))
		w.Resident += float64(w.At(warp.End - warp.Start))
	}
	if len(durations) == 0 {
		return nil
	}
	w.SMs = min(max(w.SMs, 1), mostSMs)
	w.Lost = w.Blocks()*w.WarpsPerBlock() - len(durations)
	w.Resident /= float64(w.Span) * float64(w.SMs)
	slices.Sort(durations)
	rank := func(percent int) time.Duration { return w.At(durations[(len(durations)-1)*percent/100]) }
	w.Shortest, w.Median, w.P90, w.P99, w.Longest = rank(0), rank(50), rank(90), rank(99), rank(100)
	w.measureSMs()
	w.judge(w.measureBlocks())
	return w
}

func (w *Warps) measureSMs() {
	var busy, ends []time.Duration
	for i := range w.OnSMs {
		sm := &w.OnSMs[i]
		slices.SortFunc(sm.Warps, func(a, b int32) int { return cmp.Or(cmp.Compare(w.All[a].Start, w.All[b].Start), cmp.Compare(a, b)) })
		for _, index := range sm.Warps {
			start, end := w.At(w.All[index].Start), w.At(w.All[index].End)
			sm.Busy += max(0, end-max(start, sm.End))
			sm.End = max(sm.End, end)
		}
		if len(sm.Warps) > 0 {
			busy, ends = append(busy, sm.Busy), append(ends, sm.End)
		}
	}
	slices.Sort(busy)
	w.Imbalance = float64(max(busy[len(busy)-1], 1)) / float64(max(busy[(len(busy)-1)/2], 1))
	ends = append(ends, 0)
	slices.SortFunc(ends, func(a, b time.Duration) int { return cmp.Compare(b, a) })
	var mostIdle float64
	for running, end := range ends {
		if idle := float64(w.Span-end) * float64(w.SMs-running); running > 0 && idle > mostIdle {
			mostIdle, w.Tail, w.TailSMs = idle, w.Span-end, running
		}
	}
}

// measureBlocks returns the blocks, slowest first.
func (w *Warps) measureBlocks() []Block {
	blocks := make([]Block, 0, len(w.All)/w.WarpsPerBlock()+1)
	for i, warp := range w.All {
		index, last := i/w.WarpsPerBlock(), len(blocks)-1
		switch {
		case warp.SM == recorder.LostSM:
		case last < 0 || blocks[last].Index != index:
			blocks = append(blocks, Block{index, int(warp.SM), w.At(warp.Start), w.At(warp.End)})
		default:
			blocks[last].Start, blocks[last].End = min(blocks[last].Start, w.At(warp.Start)), max(blocks[last].End, w.At(warp.End))
		}
	}
	w.Waves = float64(w.Blocks()) / float64(w.SMs*w.blocksAtOnce(blocks))
	slices.SortFunc(blocks, func(a, b Block) int {
		return cmp.Or(cmp.Compare(b.Duration(), a.Duration()), cmp.Compare(a.Index, b.Index))
	})
	w.MedianBlock = blocks[len(blocks)/2].Duration()
	w.SlowestBlocks = slices.Clone(blocks[:min(len(blocks), slowestBlocks)])
	return blocks
}

// blocksAtOnce returns the most blocks that any SM held at one time.
func (w *Warps) blocksAtOnce(blocks []Block) int {
	starts, ends := make([][]time.Duration, len(w.OnSMs)), make([][]time.Duration, len(w.OnSMs))
	for _, b := range blocks {
		starts[b.SM], ends[b.SM] = append(starts[b.SM], b.Start), append(ends[b.SM], b.End)
	}
	most := 1
	for sm := range starts {
		slices.Sort(starts[sm])
		slices.Sort(ends[sm])
		ended := 0
		for i, start := range starts[sm] {
			for ended < i && ends[sm][ended] <= start {
				ended++
			}
			most = max(most, i+1-ended)
		}
	}
	return most
}

// Where a verdict other than even begins.
const (
	wastedShare = 0.1 // of all the SMs' time, idle after their last warps
	slowRatio   = 1.5 // of a block's time to the median block's
	fewSlow     = 3   // more such blocks in the tail are an imbalance
)

// judge takes the blocks, slowest first.
func (w *Warps) judge(blocks []Block) {
	ratio := func(b Block) float64 { return float64(b.Duration()) / float64(max(w.MedianBlock, w.Tick)) }
	// Where SMs are idle throughout, the tail that tells of slow blocks is that of the others.
	tailStart, tailSMs := w.Span-w.Tail, w.TailSMs
	if tailStart == 0 {
		tailStart, tailSMs = w.medianEnd(), 0
		for _, sm := range w.OnSMs {
			if sm.End > tailStart {
				tailSMs++
			}
		}
	}
	var slow []Block
	late := 0
	for _, b := range blocks {
		if b.End > tailStart+(w.Span-tailStart)/2 {
			if late++; ratio(b) >= slowRatio {
				slow = append(slow, b)
			}
		}
	}
	tail := fmt.Sprintf("the last %.0f%% of this kernel runs on %d of %d SMs", 100*float64(w.Span-tailStart)/float64(w.Span), tailSMs, w.SMs)
	wasted := 1.0
	for _, sm := range w.OnSMs {
		wasted -= float64(sm.End) / float64(w.Span) / float64(w.SMs)
	}
	switch blamesSlow := 2*len(slow) > late; {
	case w.Lost > 0:
		w.Verdict = WarpsIncomplete
		w.Meaning = fmt.Sprintf("%s of its %s have no record, so this is only part of the launch.",
			format.Count(int64(w.Lost)), format.Plural(int64(w.Blocks()*w.WarpsPerBlock()), "warp"))
	case wasted < wastedShare:
		w.Verdict = WarpsEven
		w.Meaning = fmt.Sprintf("All %d SMs stay busy until near the end, with %.0f of %d warps resident on average.", w.SMs, w.Resident, w.WarpsPerSM)
	case blamesSlow && len(slow) <= fewSlow:
		w.Verdict = WarpsSlowBlock
		w.Meaning = fmt.Sprintf("Block %s takes %.1fx the median block, so %s.", w.BlockName(slow[0].Index), ratio(slow[0]), tail)
	case blamesSlow:
		w.Verdict = WarpsImbalanced
		w.Meaning = fmt.Sprintf("Work is uneven: %s, whose blocks take %.1fx the median.", tail, ratio(slow[len(slow)/2]))
	case w.Blocks() < w.SMs:
		w.Verdict = WarpsFewBlocks
		w.Meaning = fmt.Sprintf("With only %s, this kernel leaves at least %d of %d SMs idle throughout.",
			format.Plural(int64(w.Blocks()), "block"), w.SMs-w.Blocks(), w.SMs)
	default:
		w.Verdict = WarpsLastWave
		w.Meaning = fmt.Sprintf("Its last blocks do not keep all SMs busy, so %s.", tail)
	}
}

// medianEnd returns when half of the SMs that had any warps were done.
func (w *Warps) medianEnd() time.Duration {
	var ends []time.Duration
	for _, sm := range w.OnSMs {
		if len(sm.Warps) > 0 {
			ends = append(ends, sm.End)
		}
	}
	slices.Sort(ends)
	return ends[(len(ends)-1)/2]
}

// Lanes deals an SM's warps, as indexes in All, into as few rows as will hold them without overlap.
func (w *Warps) Lanes(sm int) [][]int32 {
	const mostLanes = 128 // twice what any GPU keeps resident
	var lanes [][]int32
	for _, index := range w.OnSMs[sm].Warps {
		free := slices.IndexFunc(lanes, func(lane []int32) bool { return w.All[lane[len(lane)-1]].End <= w.All[index].Start })
		if free < 0 && len(lanes) < mostLanes {
			lanes = append(lanes, nil)
		}
		if free < 0 {
			free = len(lanes) - 1
		}
		lanes[free] = append(lanes[free], index)
	}
	return lanes
}
