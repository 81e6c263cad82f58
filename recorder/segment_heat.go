package recorder

import "xtop/recorder/internal/wire"

// heatRowWeight is what a row of wire.Heats weighs in memory, in bytes.
const heatRowWeight = 40

func kibibytes(bytes int64) uint64 { return natural(bytes+512) >> 10 }

func (s *segment) addHeat(e *Heat, at Time, lane uint32) {
	if n := len(s.heats); n == 0 || s.heats[n-1].Rows() >= chunkRows {
		s.heats = append(s.heats, wire.Heats{})
	}
	rows := &s.heats[len(s.heats)-1]
	before := rows.Rows()
	interval := wire.Heat{
		Lane: lane, Time: s.microseconds(at), Length: wholeMicroseconds(e.Length), Source: s.word(string(e.Source)),
		Mappings: uint32(len(e.Mappings)), Stacks: uint32(len(e.Stacks)),
	}
	s.times.Join(interval.Times())
	rows.Intervals = append(rows.Intervals, interval)
	for _, m := range e.Mappings {
		rows.Mappings = append(rows.Mappings, wire.HeatMapping{
			Start: m.Start >> 10, Size: (m.End - m.Start) >> 10, Resident: kibibytes(m.Resident), Hot: kibibytes(m.Hot), Huge: kibibytes(m.Huge),
			Name: s.word(m.Name), Cells: uint32(len(m.Cells)), Nodes: uint32(len(m.Nodes)),
		})
		end := m.Start
		for _, c := range m.Cells {
			rows.Cells = append(rows.Cells, wire.HeatCell{
				Gap: (c.Start - end) >> 10, Size: (c.End - c.Start) >> 10, Resident: kibibytes(c.Resident), Hot: kibibytes(c.Hot),
			})
			end = c.End
		}
		for _, bytes := range m.Nodes {
			rows.Nodes = append(rows.Nodes, wire.HeatNode{Resident: kibibytes(bytes)})
		}
	}
	for _, own := range e.Stacks {
		rows.Stacks = append(rows.Stacks, wire.HeatStack{
			Stack: s.optionalStack(own.Stack), Hot: kibibytes(own.Hot), Cold: kibibytes(own.Cold), Estimated: own.Estimated,
		})
	}
	s.heatsWeight += heatRowWeight * (rows.Rows() - before)
}
