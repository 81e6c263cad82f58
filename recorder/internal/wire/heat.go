package wire

// KindHeat is a chunk of intervals of memory heat.
const KindHeat Kind = 104

// Tables of heat. Each row says how many rows of the later tables are its own. Addresses and sizes are in KiB.
const (
	TableHeats TableID = iota + 224
	TableHeatMappings
	TableHeatCells
	TableHeatNodes
	TableHeatStacks
)

// A Heat is an interval of a process.
type Heat struct {
	Lane     uint32 `col:"1"`
	Time     int64  `col:"2,delta"` // its end, in microseconds
	Length   uint64 `col:"3"`
	Source   uint32 `col:"4"`
	Mappings uint32 `col:"5"`
	Stacks   uint32 `col:"6"`
}

// Times returns the interval's range, without the instant at which it ends.
func (h Heat) Times() Range {
	length := min(h.Length, 1<<50)
	return stretch(h.Time-int64(length), length)
}

// A HeatMapping is a mapping in an interval.
type HeatMapping struct {
	Start    uint64 `col:"1,delta"`
	Size     uint64 `col:"2"`
	Resident uint64 `col:"3"`
	Hot      uint64 `col:"4"`
	Huge     uint64 `col:"5"`
	Name     uint32 `col:"6"`
	Cells    uint32 `col:"7"`
	Nodes    uint32 `col:"8"`
}

// A HeatCell is a part of a mapping.
type HeatCell struct {
	Gap      uint64 `col:"1"` // from the end of the cell before it, or the mapping's start
	Size     uint64 `col:"2"`
	Resident uint64 `col:"3"`
	Hot      uint64 `col:"4"`
}

// A HeatNode is what a mapping has on the next NUMA node, from 0.
type HeatNode struct {
	Resident uint64 `col:"1"`
}

// A HeatStack is the memory of a stack.
type HeatStack struct {
	Stack     uint32 `col:"1,fresh"`
	Hot       uint64 `col:"2"`
	Cold      uint64 `col:"3"`
	Estimated bool   `col:"4"`
}

// Heats are the rows of one chunk.
type Heats struct {
	Intervals []Heat
	Mappings  []HeatMapping
	Cells     []HeatCell
	Nodes     []HeatNode
	Stacks    []HeatStack
}

// Rows returns the number of rows in all tables.
func (h *Heats) Rows() int {
	return len(h.Intervals) + len(h.Mappings) + len(h.Cells) + len(h.Nodes) + len(h.Stacks)
}

// AppendChunk appends the rows as a chunk.
func (h *Heats) AppendChunk(b []byte, e *Encoder) []byte {
	times := EmptyRange()
	for _, interval := range h.Intervals {
		times.Join(interval.Times())
	}
	Put(e, TableRange, []Range{times})
	Put(e, TableHeats, h.Intervals)
	Put(e, TableHeatMappings, h.Mappings)
	Put(e, TableHeatCells, h.Cells)
	Put(e, TableHeatNodes, h.Nodes)
	Put(e, TableHeatStacks, h.Stacks)
	return e.AppendChunk(b, KindHeat, times)
}

// GetHeats returns the rows of the chunk that d is reading.
func GetHeats(d *Decoder) Heats {
	h := Heats{
		Get[Heat](d, TableHeats), Get[HeatMapping](d, TableHeatMappings), Get[HeatCell](d, TableHeatCells),
		Get[HeatNode](d, TableHeatNodes), Get[HeatStack](d, TableHeatStacks),
	}
	if d.Failed() {
		return Heats{}
	}
	return h
}
