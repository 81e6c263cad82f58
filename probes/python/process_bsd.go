//go:build darwin || freebsd

package python

import "xtop/internal/target"

// processMemory reads a live process.
type processMemory struct{ *target.Process }

func newProcessMemory(p *target.Process) processMemory { return processMemory{p} }

func (m processMemory) gather(b []byte, spans []span) int {
	for done, s := range spans {
		if _, err := m.ReadMemory(b[:s.size], s.addr); err != nil {
			return done
		}
		b = b[s.size:]
	}
	return len(spans)
}

// learnIDs says how to tell the thread to which a state belongs.
func (tt *threadTable) learnIDs(*target.Process, []target.Mapping) {
	tt.ownID = func(tid int) (int, bool) { return tid, true }
	tt.outerID = func(own int) int { return own }
}
