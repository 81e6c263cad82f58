package engine

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"xtop/engine/internal/hook"
	"xtop/engine/internal/link"
)

// A hookProgram is a program as hooks see it.
type hookProgram struct{ *Program }

func (j *Job) program(p *Program, h Hook) (hook.Program, error) {
	const eventSize = 8 * 8
	kind := h.Site.Kind
	if p == nil {
		return nil, errors.New("a hook needs a program")
	}
	if p.inKernel != nil {
		if kind.isSyscall() {
			return nil, fmt.Errorf("the program %s is in the kernel, where system calls are hooked by AttachBySection", p.name)
		}
		if h.Effect == Replace {
			return nil, fmt.Errorf("the program %s is in the kernel, where it cannot replace a function", p.name)
		}
		return hookProgram{p}, p.Refusal()
	}
	image, err := p.image()
	if err != nil {
		return nil, err
	}
	switch overrides := h.Effect == Replace || image.Needs&link.NeedsResult != 0; {
	case overrides && h.Effect == Observe:
		return nil, fmt.Errorf("the program %s sets the result of a call, and its hook may only observe", p.name)
	case overrides && (kind == USDT || h.Site.Offset != 0):
		return nil, fmt.Errorf("the program %s sets the result of a call, which it cannot from the middle of a function", p.name)
	case overrides && kind.isSyscall() && slices.Contains([]string{"exit", "exit_group", "rt_sigreturn"}, h.Site.Name):
		return nil, fmt.Errorf("the program %s sets the result of %s, which never returns", p.name, h.Site.Name)
	case p.arena() != j.Arena():
		return nil, fmt.Errorf("the program %s is not in the job's arena", p.name)
	case kind.isSyscall() != (p.contextSize == eventSize):
		return nil, fmt.Errorf("the program %s, of section %s, expects another kind of site", p.name, p.section)
	}
	return hookProgram{p}, nil
}

func (p hookProgram) Image() (*link.Image, error) { return p.image() }

// Marker fills the maps of libbpf's usdt.bpf.h, which finds a site's arguments by its cookie or by its address.
func (p hookProgram) Marker(specOf func(size int) ([]byte, error), addr, cookie uint64) (uint64, error) {
	specs := p.instance.Map("__bpf_usdt_specs")
	if specs == nil {
		return cookie, nil
	}
	spec, err := specOf(int(specs.spec.ValueSize))
	if err != nil {
		return 0, err
	}
	id, err := specs.intern(spec)
	if byAddress := p.instance.Map("__bpf_usdt_ip_to_spec_id"); byAddress != nil && err == nil {
		// With cookies this map is not read, and may be too small.
		_ = byAddress.Update(binary.LittleEndian.AppendUint64(nil, addr), binary.LittleEndian.AppendUint32(nil, id))
	}
	return uint64(id), err
}

// intern returns the index of a value in an array, which it adds if it must. Index 0 stays all zeros.
func (m *Map) intern(value []byte) (uint32, error) {
	for id := range m.spec.MaxEntries {
		key := binary.LittleEndian.AppendUint32(nil, id)
		switch values, err := m.Lookup(key); {
		case err != nil:
			return 0, err
		case bytes.Equal(values[0], value):
			return id, nil
		case id > 0 && slices.Max(values[0]) == 0:
			return id, m.Update(key, value)
		}
	}
	return 0, fmt.Errorf("%s is full: raise BPF_USDT_MAX_SPEC_CNT", m.spec.Name)
}
