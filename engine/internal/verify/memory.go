package verify

import (
	"encoding/binary"
	"fmt"

	"xtop/engine/internal/bounds"
	"xtop/engine/internal/insn"
)

// A place is memory that was found to be within bounds.
type place struct {
	referent
	first, last int // the least and the greatest offset at which it may start
	size        int // the most bytes that it may have
}

func (p place) fixed() bool { return p.first == p.last }

type access uint8

const (
	reads access = 1 << iota
	writes
	atOnce // by one instruction, so alignment may matter
)

func (v *verifier) checkBounds(pointer *value, offset bounds.Set, size uint64) error {
	start, end, name := int64(0), int64(pointer.size), "the record"
	switch pointer.kind {
	case context:
		end, name = int64(v.contextSize), "the context"
	case argument:
		name = "the argument"
	case stack:
		start, name = -insn.StackSize, "the stack"
	case mapValue:
		end, name = int64(pointer.m.ValueSize), "a value of "+pointer.m.Name
	}
	if first, last := offset.Signed(); first < start || last > end || size > uint64(end-last) {
		return fmt.Errorf("out of bounds: %d bytes at offset %v, and %s has %d bytes", size, offset, name, end-start)
	}
	return nil
}

// locate checks an access to at most size bytes, at an offset from the pointer in r.
func (v *verifier) locate(s *state, r insn.Reg, offset int32, size uint64, how access) (place, error) {
	pointer, err := s.read(r)
	switch {
	case err != nil:
		return place{}, err
	case !pointer.isMemory():
		return place{}, fmt.Errorf("%v is %v, not a pointer to the program's memory", r, pointer.value)
	case pointer.nullable:
		return place{}, fmt.Errorf("%v is %v: test it for null first", r, pointer.value)
	case how&writes != 0 && (pointer.kind == context || pointer.kind == mapValue && !pointer.m.Writable()):
		return place{}, fmt.Errorf("%v is %v, which is read-only", r, pointer.value)
	case how&reads != 0 && pointer.kind == mapValue && !pointer.m.Readable():
		return place{}, fmt.Errorf("%v is %v, which is write-only", r, pointer.value)
	}
	offsets := bounds.Apply(bounds.Add, true, pointer.set, bounds.Exactly(uint64(offset)))
	if err := v.checkBounds(pointer.value, offsets, size); err != nil {
		return place{}, err
	}
	isAtomic := how == reads|writes|atOnce
	if how&atOnce != 0 && (isAtomic || v.profile.Aligned || pointer.kind == stack) && !offsets.MultipleOf(int(size)) {
		return place{}, fmt.Errorf("misaligned: offset %v must be a multiple of %d", offsets, size)
	}
	first, last := offsets.Signed()
	p := place{pointer.referent, int(first), int(last), int(size)}
	if p.kind == mapValue && how&writes != 0 {
		v.facts.Written[p.m] = true
	}
	for word := p.first / slotSize; p.kind == context && word*slotSize < p.last+p.size; word++ {
		v.facts.ContextRead |= 1 << word
	}
	if p.kind != stack {
		return p, nil
	}
	owner := &s.frames[p.frame]
	v.facts.StackDepth[owner.entry] = max(v.facts.StackDepth[owner.entry], (-p.first+slotSize-1)&^(slotSize-1))
	v.work += p.last - p.first + p.size
	if how&reads != 0 {
		err = v.checkInitialised(owner, p.first, p.last+p.size, v.profile.Pads && how == reads)
	}
	return p, err
}

func (v *verifier) load(s *state, in insn.Instruction) error {
	p, err := v.locate(s, in.Src, in.Off, uint64(in.Size), reads|atOnce)
	if err != nil {
		return err
	}
	loaded := cell{value: unknown}
	switch {
	case p.fixed() && p.kind == stack:
		index, at := slotAt(p.first)
		slot := &s.frames[p.frame].cells[index]
		if p.size == slotSize {
			v.link(slot)
			loaded = *slot
		} else {
			loaded = cell{value: numberIn(shift(bounds.Rsh, slot.bits(), at)), origin: slot.origin}
		}
	case p.fixed() && p.kind == mapValue && p.m.Frozen:
		var word [8]byte
		copy(word[:], p.m.Data[p.first:][:p.size])
		loaded.value = numberIn(bounds.Exactly(binary.LittleEndian.Uint64(word[:])))
	}
	if in.Op == insn.LoadSX {
		loaded.value = numberIn(loaded.bits().SignExtend(8 * p.size))
	} else if p.size < slotSize {
		loaded.value = numberIn(loaded.bits().Truncate(8 * p.size))
	}
	*s.register(in.Dst) = loaded
	return nil
}

func (v *verifier) store(s *state, in insn.Instruction) error {
	stored, err := v.copyOperand(s, in)
	if err != nil {
		return err
	}
	p, err := v.locate(s, in.Dst, in.Off, uint64(in.Size), writes|atOnce)
	switch {
	case err != nil || p.kind != stack:
		return err
	case !p.fixed():
		s.overwrite(p, 0)
		return nil
	case stored.kind == stack && stored.frame > p.frame:
		stored.value = unknown // the slot would outlive what it points to
	}
	s.frames[p.frame].write(p.first, p.size, stored, true)
	return nil
}

func (v *verifier) atomic(s *state, in insn.Instruction) error {
	_, err := s.read(in.Src)
	if err == nil && in.Op == insn.AtomicCmpXchg {
		_, err = s.read(insn.R0)
	}
	if err != nil {
		return err
	}
	p, err := v.locate(s, in.Dst, in.Off, uint64(in.Size), reads|writes|atOnce)
	if err != nil {
		return err
	}
	s.overwrite(p, p.size)
	if r, ok := in.Writes(); ok {
		s.set(r, numberIn(bounds.Any().Truncate(8*p.size)))
	}
	return nil
}
