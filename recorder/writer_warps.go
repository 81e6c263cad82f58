package recorder

import (
	"slices"

	"xtop/recorder/internal/wire"
)

const warpsPerChunk = 1 << 17

// packedWarps is a timeline as whole chunks. It is packed before the Writer's lock is taken, being large.
type packedWarps struct {
	at     Time
	chunks []byte
}

func (*packedWarps) isEvent() {}

func (w *Writer) packWarps(t *WarpTimeline) *packedWarps {
	packed := &packedWarps{at: w.orNow(t.Time)}
	at := int64(packed.at - w.options.Start)
	launch := wire.WarpLaunch{
		Time: at, PID: t.PID, Number: uint32(t.Number), Kernel: t.Kernel, GPU: t.GPU, SMs: uint16(t.SMs), WarpsPerSM: uint16(t.WarpsPerSM),
		GridX: uint32(t.Grid[0]), GridY: uint16(t.Grid[1]), GridZ: uint16(t.Grid[2]),
		BlockX: uint16(t.Block[0]), BlockY: uint16(t.Block[1]), BlockZ: uint16(t.Block[2]), InGraph: t.InGraph, Tick: uint32(t.Tick),
	}
	warps := t.Warps[:min(len(t.Warps), MaxWarps)]
	for _, warp := range warps {
		launch.Span = max(launch.Span, warp.End)
	}
	var e wire.Encoder
	times := wire.Range{From: at, To: at}
	wire.Put(&e, wire.TableRange, []wire.Range{times})
	wire.Put(&e, wire.TableWarpLaunch, []wire.WarpLaunch{launch})
	packed.chunks = e.AppendChunk(nil, wire.KindWarpLaunch, times)
	var rows []wire.Warp
	for part := range slices.Chunk(warps, warpsPerChunk) {
		rows = rows[:0]
		for _, warp := range part {
			rows = append(rows, wire.Warp{SM: warp.SM, Start: warp.Start, Duration: max(warp.End, warp.Start) - warp.Start})
		}
		wire.Put(&e, wire.TableWarps, rows)
		packed.chunks = e.AppendChunk(packed.chunks, wire.KindWarps, times)
	}
	return packed
}

func (s *segment) addWarps(packed *packedWarps) {
	s.times.Add(int64(packed.at - s.origin))
	s.warps = append(s.warps, packed.chunks...)
}
