package heat

import (
	"cmp"
	"path"
	"slices"
	"sort"
	"strings"

	"xtop/recorder"
)

// maxStacks is the most that an interval lists. The memory of smaller ones stays with their mappings.
const maxStacks = 1024

// Blocks yields the live blocks of a process, as memory.Blocks does.
type Blocks func(pid int, yield func(addr uint64, bytes int64, sampled bool, stack *recorder.Stack))

// markers are the root frames, by name. Frames are compared by pointer.
type markers map[string]*recorder.Symbol

func (all markers) of(m *recorder.HeatMapping) recorder.Frame {
	name := cmp.Or(m.Name, "[anonymous]")
	if !strings.HasPrefix(name, "[") {
		name = "[" + path.Base(name) + "]"
	}
	if all[name] == nil {
		if len(all) >= 8*maxMappings {
			clear(all)
		}
		all[name] = &recorder.Symbol{Kind: recorder.FrameMarker, Name: name}
	}
	return recorder.Frame{Symbol: all[name]}
}

type claim struct {
	mapping       int
	stack         *recorder.Stack
	resident, hot float64
}

// claims gives each block its share of the cells that it overlaps, or of its mapping if that has none.
func claims(h *recorder.Heat, blocks Blocks) (all []*claim) {
	known := map[claim]*claim{}
	add := func(mapping int, stack *recorder.Stack, bytes float64, of recorder.HeatRange) {
		key := claim{mapping: mapping, stack: stack}
		if known[key] == nil {
			known[key] = new(key)
			all = append(all, known[key])
		}
		known[key].resident += bytes
		known[key].hot += bytes * float64(of.Hot) / float64(max(1, of.Resident))
	}
	blocks(h.PID, func(addr uint64, bytes int64, sampled bool, stack *recorder.Stack) {
		end := addr + uint64(bytes)
		if sampled { // the blocks that it stands for are taken to be like its first byte
			end = addr + 1
		}
		for i := sort.Search(len(h.Mappings), func(i int) bool { return h.Mappings[i].End > addr }); i < len(h.Mappings) && h.Mappings[i].Start < end; i++ {
			cells := h.Mappings[i].Cells
			if cells == nil {
				cells = []recorder.HeatRange{h.Mappings[i].HeatRange}
			}
			for j := sort.Search(len(cells), func(j int) bool { return cells[j].End > addr }); j < len(cells) && cells[j].Start < end; j++ {
				c, part := cells[j], float64(bytes)
				if !sampled {
					part = float64(min(end, c.End)-max(addr, c.Start)) * float64(c.Resident) / float64(c.End-c.Start)
				}
				add(i, stack, part, c)
			}
		}
	})
	slices.SortFunc(all, func(a, b *claim) int { return cmp.Compare(b.resident, a.resident) })
	return all[:min(len(all), maxStacks)]
}

// heat returns a claim's hot and cold bytes. Totals do not say which blocks of a mapping are hot, so there it has only
// what does not fit in the mapping's other kind.
func (c *claim) heat(m *recorder.HeatMapping) (hot, cold int64) {
	if m.Cells != nil {
		return int64(c.hot), int64(c.resident - c.hot)
	}
	resident := min(int64(c.resident), m.Resident)
	return max(0, resident-(m.Resident-m.Hot)), max(0, resident-m.Hot)
}

// divide fills in h.Stacks, so that they add up to its mappings.
func (all markers) divide(h *recorder.Heat, blocks Blocks) {
	left := make([]recorder.HeatStack, len(h.Mappings))
	for i, m := range h.Mappings {
		left[i] = recorder.HeatStack{Hot: m.Hot, Cold: m.Resident - m.Hot, Estimated: m.Cells != nil}
	}
	for _, c := range claims(h, blocks) {
		from := &left[c.mapping]
		hot, cold := c.heat(&h.Mappings[c.mapping])
		if hot+cold == 0 {
			continue
		}
		own := recorder.HeatStack{Hot: min(from.Hot, hot), Cold: min(from.Cold, cold), Estimated: true, Stack: *c.stack}
		own.Stack.Frames = append(slices.Clip(own.Stack.Frames), all.of(&h.Mappings[c.mapping]))
		from.Hot, from.Cold, h.Stacks = from.Hot-own.Hot, from.Cold-own.Cold, append(h.Stacks, own)
	}
	byRoot := map[recorder.Frame]int{}
	for i, rest := range left {
		root := all.of(&h.Mappings[i])
		if _, listed := byRoot[root]; !listed {
			byRoot[root] = len(h.Stacks)
			h.Stacks = append(h.Stacks, recorder.HeatStack{Estimated: rest.Estimated, Stack: recorder.Stack{Frames: []recorder.Frame{root}}})
		}
		h.Stacks[byRoot[root]].Hot += rest.Hot
		h.Stacks[byRoot[root]].Cold += rest.Cold
	}
}
