package verify

import (
	"fmt"
	"math/bits"
	"math/rand/v2"
	"slices"

	"github.com/cilium/ebpf/asm"

	"xtop/engine/internal/insn"
	"xtop/engine/internal/object"
)

// A machine runs a program with hostile helpers, and panics when it does what its verification ruled out.
// It shares no code with the verifier, and unlike the engine's interpreter it knows which bytes are initialised.
type machine struct {
	*object.Program
	facts   *Facts
	random  *rand.Rand
	regions []*region
	globals map[*object.Map]uint64
	records int
	steps   int
}

// A region starts at its index times 2^40, so that no plausible mistake lands in another.
type region struct {
	bytes          []byte
	blank          []bool // nil if all is initialised
	floor          int    // the least offset that may be used
	readOnly, gone bool
	isRecord       bool
}

const regionShift = 40

func runChecked(p *object.Program, facts *Facts, random *rand.Rand) (violation any) {
	defer func() { violation = recover() }()
	m := &machine{Program: p, facts: facts, random: random, regions: []*region{{gone: true}}, globals: map[*object.Map]uint64{}}
	if _, set := m.function(0, []uint64{m.add(&region{bytes: m.noise(64), readOnly: true})}); !set || m.records != 0 {
		panic("the program ends without a result, or with a record")
	}
	return nil
}

func (m *machine) number() uint64 {
	edges := []uint64{0, 0, 0, 0, 16, 64, 1 << 31, 1 << 32, 1 << 63, m.random.Uint64()}
	return edges[m.random.IntN(len(edges))] + uint64(m.random.Int64N(12)-3)
}

func (m *machine) noise(size int) []byte {
	bytes := make([]byte, size+8)
	for i := 0; i < size; i += 8 {
		put(bytes[i:i+8], m.number())
	}
	return bytes[:size]
}

func put(bytes []byte, x uint64) {
	for i := range bytes {
		bytes[i] = byte(x >> (8 * i))
	}
}

func get(bytes []byte) (x uint64) {
	for i, b := range bytes {
		x |= uint64(b) << (8 * i)
	}
	return x
}

func (m *machine) add(r *region) uint64 {
	m.regions = append(m.regions, r)
	return uint64(len(m.regions)-1) << regionShift
}

func (m *machine) memory(address, size uint64, write bool) []byte {
	r, offset := m.regions[address>>regionShift], int(address&(1<<regionShift-1))
	if r.gone || write && r.readOnly || offset < r.floor || offset > len(r.bytes) || size > uint64(len(r.bytes)-offset) {
		panic(fmt.Sprintf("access to %d bytes at %#x", size, address))
	}
	if r.blank != nil && write {
		clear(r.blank[offset:][:size])
	} else if r.blank != nil && slices.Contains(r.blank[offset:][:size], true) {
		panic(fmt.Sprintf("read of uninitialised stack at %#x", address))
	}
	return r.bytes[offset:][:size]
}

// A file holds the registers that are initialised.
type file map[insn.Reg]uint64

func (f file) get(r insn.Reg) uint64 {
	x, ok := f[r]
	if !ok {
		panic(fmt.Sprintf("read of uninitialised %v", r))
	}
	return x
}

func (f file) operand(in insn.Instruction) uint64 {
	if in.HasSrc {
		return f.get(in.Src)
	}
	return uint64(in.Imm)
}

func (f file) returned(result uint64, set bool) {
	for r := range insn.R6 {
		delete(f, r)
	}
	if set {
		f[insn.R0] = result
	}
}

func (m *machine) function(entry int, arguments []uint64) (uint64, bool) {
	f := file{}
	for i, x := range arguments {
		f[insn.R1+insn.Reg(i)] = x
	}
	return m.run(entry, f)
}

func (m *machine) run(at int, f file) (result uint64, set bool) {
	frame := &region{bytes: make([]byte, insn.StackSize), blank: slices.Repeat([]bool{true}, insn.StackSize), floor: insn.StackSize - m.facts.StackDepth[at]}
	for _, offset := range m.facts.Padded[at] {
		clear(frame.blank[insn.StackSize+offset:][:slotSize])
	}
	f[insn.R10] = m.add(frame) + insn.StackSize
	defer func() { frame.gone = true }()
	for ; ; at++ {
		if m.steps++; m.steps > 10*maxSteps || !m.facts.Reached[at] {
			panic(fmt.Sprintf("instruction %d runs as step %d", at, m.steps))
		}
		in := m.Code[at]
		switch target, _ := in.Target(at); {
		case in.Op == insn.Exit:
			result, set = f[insn.R0]
			return result, set
		case in.Op == insn.Goto, in.Op.IsBranch() && jumps(in, f.get(in.Dst), f.operand(in)):
			at = target - 1
		case in.Op == insn.Call:
			callee := file{}
			for r, x := range f {
				if r >= insn.R1 && r <= insn.R5 {
					callee[r] = x
				}
			}
			f.returned(m.run(target, callee))
		case in.Op == insn.CallHelper:
			f.returned(m.helper(at, f))
		case in.Op == insn.Const:
			f[in.Dst] = m.constant(in, target)
		case in.Op.IsALU():
			f[in.Dst] = f.compute(in)
		case in.Op >= insn.Load && in.Op <= insn.AtomicCmpXchg:
			m.access(in, f)
		}
	}
}

// Maps and functions are numbers that are no address.
const (
	mapBase      = 0x7a << 56
	functionBase = 0x7b << 56
)

func (m *machine) constant(in insn.Instruction, target int) uint64 {
	switch in.Ref {
	case insn.RefFunc:
		return functionBase + uint64(target)
	case insn.RefMapIndex:
		return mapBase + uint64(in.Imm)
	case insn.RefMapIndexValue:
		section := m.Maps[in.Imm]
		if _, ok := m.globals[section]; !ok && section.Frozen {
			m.globals[section] = m.add(&region{bytes: section.Data, readOnly: true})
		} else if !ok {
			m.globals[section] = m.add(&region{bytes: m.noise(len(section.Data))})
		}
		return m.globals[section]
	}
	return uint64(in.Imm)
}

func signExtend(x uint64, bytes int) uint64 { return uint64(int64(x<<(64-8*bytes)) >> (64 - 8*bytes)) }

func (m *machine) access(in insn.Instruction, f file) {
	size := uint64(in.Size)
	switch in.Op {
	case insn.Load:
		f[in.Dst] = get(m.memory(f.get(in.Src)+uint64(in.Off), size, false))
	case insn.LoadSX:
		f[in.Dst] = signExtend(get(m.memory(f.get(in.Src)+uint64(in.Off), size, false)), int(size))
	case insn.Store:
		put(m.memory(f.get(in.Dst)+uint64(in.Off), size, true), f.operand(in))
	default: // what an atomic leaves is none of the verifier's business
		address := f.get(in.Dst) + uint64(in.Off)
		if address%size != 0 {
			panic("misaligned atomic")
		}
		old := get(m.memory(address, size, false))
		put(m.memory(address, size, true), old+f.get(in.Src))
		if r, ok := in.Writes(); ok {
			f[r] = old
		}
	}
}

func (f file) compute(in insn.Instruction) uint64 {
	width := 8 * uint64(in.Size)
	mask := uint64(1)<<width - 1
	switch in.Op {
	case insn.Mov:
		return f.operand(in) & mask
	case insn.MovSX:
		return signExtend(f.get(in.Src), int(in.Imm)) & mask
	}
	x, y := f.get(in.Dst)&mask, f.operand(in)&mask
	sx, sy := int64(signExtend(x, int(in.Size))), int64(signExtend(y, int(in.Size)))
	results := [...]uint64{
		insn.Add: x + y, insn.Sub: x - y, insn.Mul: x * y, insn.Mod: x, insn.SMod: x, insn.And: x & y, insn.Or: x | y, insn.Xor: x ^ y,
		insn.Lsh: x << (y % width), insn.Rsh: x >> (y % width), insn.Arsh: uint64(sx >> (y % width)),
		insn.Neg: -x, insn.Swap: bits.ReverseBytes64(x) >> (64 - width), insn.Truncate: x,
	}
	if y != 0 {
		results[insn.Div], results[insn.Mod], results[insn.SDiv], results[insn.SMod] = x/y, x%y, uint64(sx/sy), uint64(sx%sy)
	}
	return results[in.Op] & mask
}

func jumps(in insn.Instruction, x, y uint64) bool {
	if in.Size == 4 {
		x, y = x<<32, y<<32
	}
	sx, sy := int64(x), int64(y)
	return [...]bool{
		insn.JEq: x == y, insn.JNe: x != y, insn.JGt: x > y, insn.JGe: x >= y, insn.JLt: x < y, insn.JLe: x <= y,
		insn.JSGt: sx > sy, insn.JSGe: sx >= sy, insn.JSLt: sx < sy, insn.JSLe: sx <= sy, insn.JSet: x&y != 0,
	}[in.Op]
}

func (m *machine) mapAt(at int, handle uint64) *object.Map {
	given := m.Maps[handle-mapBase]
	if promised, ok := m.facts.MapAt[at]; !ok || promised != nil && promised != given || !slices.Contains(m.facts.MapsAt[at], given) {
		panic("not the promised map")
	}
	return given
}

func (m *machine) helper(at int, f file) (result uint64, set bool) {
	fails := m.random.IntN(3) == 0
	switch asm.BuiltinFunc(m.Code[at].Imm) {
	case asm.FnMapLookupElem:
		table := m.mapAt(at, f.get(insn.R1))
		if m.memory(f.get(insn.R2), uint64(table.KeySize), false); fails {
			return 0, true
		}
		if table.Frozen {
			return m.add(&region{bytes: table.Data, readOnly: true}), true
		}
		return m.add(&region{bytes: m.noise(int(table.ValueSize))}), true
	case asm.FnMapUpdateElem:
		m.memory(f.get(insn.R3), uint64(m.mapAt(at, f.get(insn.R1)).ValueSize), false)
		fallthrough
	case asm.FnMapDeleteElem:
		m.memory(f.get(insn.R2), uint64(m.mapAt(at, f.get(insn.R1)).KeySize), false)
	case asm.FnProbeReadKernel, asm.FnGetCurrentComm:
		copy(m.memory(f.get(insn.R1), f.get(insn.R2), true), m.noise(int(f.get(insn.R2))))
	case asm.FnTraceVprintk:
		if f.get(insn.R3) != 0 || f.get(insn.R4) != 0 {
			m.memory(f.get(insn.R3), f.get(insn.R4), false)
		}
		fallthrough
	case asm.FnTracePrintk:
		m.memory(f.get(insn.R1), f.get(insn.R2), false)
	case asm.FnRingbufReserve:
		if m.mapAt(at, f.get(insn.R1)); fails {
			return 0, true
		}
		m.records++
		return m.add(&region{bytes: m.noise(int(f.get(insn.R2))), isRecord: true}), true
	case asm.FnRingbufSubmit:
		r := m.regions[f.get(insn.R1)>>regionShift]
		if !r.isRecord || r.gone || f.get(insn.R1)%(1<<regionShift) != 0 {
			panic("submitted what is no record")
		}
		r.gone = true
		m.records--
		return 0, false
	case asm.FnRingbufOutput:
		m.memory(f.get(insn.R2), f.get(insn.R3), false)
	case asm.FnProbeReadUserStr:
		size := f.get(insn.R2)
		if copy(m.memory(f.get(insn.R1), size, true), m.noise(int(size))); fails {
			return 1<<64 - 14, true
		}
		return m.random.Uint64N(size + 1), true
	case asm.FnLoop:
		for i := range min(f.get(insn.R1)&(1<<32-1), 20) {
			if stop, set := m.function(int(f.get(insn.R2)-functionBase), []uint64{i, f.get(insn.R3)}); !set {
				panic("a callback without a result")
			} else if stop != 0 {
				break
			}
		}
	}
	return m.number(), true
}
