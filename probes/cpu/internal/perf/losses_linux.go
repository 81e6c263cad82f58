package perf

import (
	"time"

	"xtop/probes/internal/collect"
	"xtop/probes/internal/perfevent"
)

// losses count the records that found a ring full. Rings tell of them late or never, and events are dear to ask.
type losses struct {
	told     int64 // by the rings
	closed   int64 // counted by events that are closed
	reported int64
}

func (s *source) lost(records int64) {
	s.losses.told += records
	s.reportLosses(s.losses.told)
}

// askForLosses reports those that the rings have not told of.
func (s *source) askForLosses() {
	total := s.losses.closed
	for _, events := range s.events {
		for _, e := range events {
			total += perfevent.Lost(e.fd)
		}
	}
	for _, r := range s.rings {
		total += perfevent.Lost(r.FD)
	}
	s.reportLosses(total)
}

func (s *source) reportLosses(total int64) {
	fresh := max(0, total-s.losses.reported)
	s.losses.reported += fresh
	s.accounts.sampled += time.Duration(fresh) * s.Period
	s.Lose(collect.LostBufferFull, fresh)
}
