package verify

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"unicode"

	"github.com/cilium/ebpf/asm"

	"xtop/engine/internal/abi"
	"xtop/engine/internal/bounds"
	"xtop/engine/internal/insn"
	"xtop/engine/internal/object"
)

const (
	maxErrno      = 4095
	maxReferences = 16
)

// A helperCall gathers what the arguments of one call say.
type helperCall struct {
	*verifier
	abi.Helper
	s        *state
	m        *object.Map
	size     uint64
	callback *value
	effects  []func() // wait until every argument has been checked against the state before the call
}

func (v *verifier) helper(s *state, in insn.Instruction) error {
	signature, ok := v.profile.Helpers[asm.BuiltinFunc(in.Imm)]
	if reason, refused := v.profile.Refused[asm.BuiltinFunc(in.Imm)]; refused {
		return errors.New(reason)
	} else if !ok {
		return abi.Lacks("the helper %s is not supported", helperName(asm.BuiltinFunc(in.Imm)))
	}
	v.work += s.size()
	call := &helperCall{verifier: v, Helper: signature, s: s}
	for i, arg := range signature.Args {
		if err := call.check(insn.R1+insn.Reg(i), arg); err != nil {
			return fmt.Errorf("argument %d of bpf_%s: %w", i+1, signature.Name, err)
		}
	}
	for _, effect := range call.effects {
		effect()
	}
	v.facts.BytesAt[s.at] = max(v.facts.BytesAt[s.at], int(call.size))
	if err := v.charge(v.profile.Costs[asm.BuiltinFunc(in.Imm)]); err != nil {
		return err
	}
	if call.callback != nil {
		if known := v.facts.CallbacksAt[s.at]; !slices.Contains(known, call.callback.entry) {
			v.facts.CallbacksAt[s.at] = append(known, call.callback.entry)
		}
		if err := v.loop(s, call.callback.entry); err != nil {
			return err
		}
	}
	s.forgetArguments()
	return call.finish()
}

// helperName spells FnGetCurrentTask as C does.
func helperName(id asm.BuiltinFunc) string {
	words, ok := strings.CutPrefix(id.String(), "Fn")
	if !ok {
		return fmt.Sprint(int32(id))
	}
	name := []rune("bpf")
	for _, r := range words {
		if unicode.IsUpper(r) {
			name = append(name, '_')
		}
		name = append(name, unicode.ToLower(r))
	}
	return string(name)
}

func (c *helperCall) check(r insn.Reg, arg abi.Arg) error {
	given, err := c.s.read(r)
	if err != nil {
		return err
	}
	expect := func(ok bool, what string) error {
		if ok {
			return nil
		}
		return fmt.Errorf("%v is %v, and must be %s", r, given.value, what)
	}
	atStart := given.set == bounds.Set{}
	switch arg {
	case abi.Ctx:
		return expect(given.kind == context && atStart, "the context as the program got it")
	case abi.Map:
		if given.kind != mapHandle {
			return expect(false, "a map")
		}
		return c.useMap(given.m)
	case abi.Key:
		_, err = c.locate(c.s, r, 0, uint64(c.m.KeySize), reads)
	case abi.Value:
		_, err = c.locate(c.s, r, 0, uint64(c.m.ValueSize), reads)
	case abi.Input, abi.InputOrNull, abi.Output:
		return c.buffer(r, given, arg)
	case abi.Word:
		var p place
		p, err = c.locate(c.s, r, 0, slotSize, writes|atOnce)
		c.effects = append(c.effects, func() { c.s.overwrite(p, slotSize) })
	case abi.ConstantSize:
		given.origin.require(precise)
		size, constant := given.bits().Constant()
		c.size = size
		return expect(constant && size <= math.MaxInt32, "a constant below 2 GiB")
	case abi.Record:
		if given.kind == record && c.s.referenceIndex(given.reference) < c.s.inherited {
			return errors.New("a callback cannot release its caller's record")
		}
		c.effects = append(c.effects, func() { c.s.release(given.reference) })
		return expect(given.kind == record && atStart && !given.nullable, "the start of a reserved record, tested for null")
	case abi.Callback:
		c.callback = given.value
		return expect(given.kind == function, "a function")
	}
	return err
}

func (c *helperCall) useMap(m *object.Map) error {
	uses, supported := c.profile.Maps[m.Type]
	switch {
	case !supported:
		return abi.Lacks("%s has the map type %v, which is not supported", m.Name, m.Type)
	case uses&c.MapUse == 0:
		return fmt.Errorf("%s has the map type %v, which this helper does not take", m.Name, m.Type)
	case c.MapUse == abi.Changes && !m.Writable():
		return fmt.Errorf("%s is read-only", m.Name)
	}
	if c.m = m; c.MapUse == abi.Changes {
		c.facts.Written[m] = true
	}
	if known := c.facts.MapsAt[c.s.at]; !slices.Contains(known, m) {
		c.facts.MapsAt[c.s.at] = append(known, m)
	}
	if before, seen := c.facts.MapAt[c.s.at]; seen && before != m {
		m = nil
	}
	c.facts.MapAt[c.s.at] = m
	return nil
}

// buffer checks the pointer in r together with the size in the next register.
func (c *helperCall) buffer(r insn.Reg, pointer cell, arg abi.Arg) error {
	size, err := c.s.read(r + 1)
	if err != nil {
		return err
	}
	size.origin.require(precise)
	least, most := size.bits().Unsigned()
	if most > math.MaxInt32 {
		return fmt.Errorf("its size in %v is %v: test it against both limits first", r+1, size.bits())
	}
	c.size = most
	if arg == abi.InputOrNull && pointer.isZero() && most == 0 {
		pointer.origin.require(precise)
		return nil
	}
	if arg != abi.Output {
		_, err := c.locate(c.s, r, 0, most, reads)
		return err
	}
	p, err := c.locate(c.s, r, 0, most, writes)
	c.effects = append(c.effects, func() { c.s.overwrite(p, int(least)) })
	return err
}

func (c *helperCall) finish() error {
	result := unknown
	switch c.Result {
	case abi.Nothing:
		return nil
	case abi.Length:
		result = numberIn(bounds.Between(-maxErrno, int64(c.size)))
	case abi.ValueOrNull:
		result = &value{referent: referent{kind: mapValue, m: c.m}, nullable: true, id: c.newID()}
	case abi.RecordOrNull:
		id := c.newID()
		c.s.references = append(c.s.references, reference{id, c.s.at})
		if len(c.s.references) > maxReferences {
			return fmt.Errorf("more than %d records are reserved at once", maxReferences)
		}
		result = &value{referent: referent{kind: record, size: int(c.size), reference: id}, nullable: true, id: id}
	case abi.NoReturn:
		if c.s.depth() > 0 {
			return abi.Lacks("bpf_%s is supported only in the program's first function", c.Name)
		}
		if err := c.s.checkReleased(); err != nil {
			return err
		}
	}
	c.s.set(insn.R0, result)
	return nil
}
