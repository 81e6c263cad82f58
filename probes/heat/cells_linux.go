package heat

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"

	"xtop/internal/format"
	"xtop/internal/target"
	"xtop/recorder"
)

const (
	// Cells grow with a process, so that it has about this many.
	usualCells, maxCells = 2048, 8192
	smallestCell         = 256 << 10
	samplesInCell        = 4
	// A survey reads an entry for each absent page too, and a sanitizer's shadow has billions.
	mostAbsent = 256 << 30

	// An entry of /proc/PID/pagemap describes a page. Only root sees its frame.
	pagePresent, pageFrame = 1 << 63, 1<<55 - 1
)

var pageSize = uint64(os.Getpagesize())

// A cell is a part of a mapping, with the frames of a few of its pages, taken at random.
type cell struct {
	recorder.HeatRange
	frames []uint64
}

// A layout is a process's resident memory, in cells that are aligned to their size.
type layout struct {
	cellSize uint64
	mappings []recorder.HeatMapping
	cells    [][]cell // by mapping
}

// survey lays the process out anew.
func (l *layout) survey(p *target.Process, mappings []recorder.HeatMapping) error {
	var resident, span uint64
	for _, m := range mappings {
		resident, span = resident+uint64(m.Resident), span+m.End-m.Start
	}
	if span > resident+mostAbsent {
		return fmt.Errorf("%s of memory are spread over %s of addresses", format.Bytes(int64(resident)), format.Bytes(int64(span)))
	}
	pagemap, err := os.Open(p.Path("pagemap"))
	if err != nil {
		return err
	}
	defer pagemap.Close()
	for l.cellSize = max(l.cellSize, smallestCell); l.cellSize*usualCells < resident; {
		l.cellSize *= 2
	}
	l.mappings, l.cells = mappings, make([][]cell, len(mappings))
	for buffer := make([]byte, 64<<10); ; l.cellSize *= 2 {
		count := 0
		for i, m := range mappings {
			if l.cells[i], err = l.cellsOf(pagemap, m.HeatRange, buffer); err != nil {
				return err
			}
			count += len(l.cells[i])
		}
		if count <= maxCells+len(mappings) { // memory that is thinly spread needs larger cells
			return nil
		}
	}
}

func (l *layout) cellsOf(pagemap *os.File, m recorder.HeatRange, buffer []byte) (cells []cell, err error) {
	for addr := m.Start; addr < m.End; {
		entries := buffer[:min(uint64(len(buffer)), (m.End-addr)/pageSize*8)]
		if _, err := pagemap.ReadAt(entries, int64(addr/pageSize*8)); errors.Is(err, io.EOF) {
			return nil, target.ErrGone // or it has become another program
		} else if err != nil {
			return nil, err
		}
		for ; len(entries) > 0; entries, addr = entries[8:], addr+pageSize {
			entry := binary.NativeEndian.Uint64(entries)
			if entry&pagePresent == 0 {
				continue
			}
			if start := addr &^ (l.cellSize - 1); len(cells) == 0 || cells[len(cells)-1].End <= addr {
				cells = append(cells, cell{HeatRange: recorder.HeatRange{Start: max(start, m.Start), End: min(start+l.cellSize, m.End)}})
			}
			cells[len(cells)-1].add(entry & pageFrame)
		}
	}
	return cells, nil
}

func (c *cell) add(frame uint64) {
	if c.Resident += int64(pageSize); len(c.frames) < samplesInCell {
		c.frames = append(c.frames, frame)
	} else if i := rand.Uint64N(uint64(c.Resident) / pageSize); i < samplesInCell {
		c.frames[i] = frame
	}
}

// measured returns the mappings as they were surveyed, with the hot bytes that a source gives each cell.
func (l *layout) measured(hot func(*cell) int64) []recorder.HeatMapping {
	for i := range l.mappings {
		m := &l.mappings[i]
		m.Hot = 0
		for j := range l.cells[i] {
			c := l.cells[i][j].HeatRange
			c.Hot = hot(&l.cells[i][j])
			m.Hot, m.Cells = m.Hot+c.Hot, append(m.Cells, c)
		}
		m.Hot = min(m.Hot, m.Resident)
	}
	return l.mappings
}
