// Package verify proves that a program ends, and touches only its own memory.
//
// It follows every path with a set of possible values in each register and stack slot. Where paths meet it keeps a
// checkpoint, and drops a later path that differs from one only in ways that made no difference there.
package verify

import (
	"errors"
	"fmt"
	"path"
	"strings"

	"xtop/engine/internal/abi"
	"xtop/engine/internal/insn"
	"xtop/engine/internal/object"
)

// Facts hold for every run of a verified program.
type Facts struct {
	Reached    []bool              // by instruction; the others never run, and may be unresolved
	StackDepth map[int]int         // bytes used below r10, a multiple of 8, by the first instruction of a function
	MapAt      map[int]*object.Map // the map given to each helper call that takes one; nil if it varies
	Steps      int                 // instructions examined

	BytesAt     map[int]int           // the greatest size given to each helper call that takes one
	CallbacksAt map[int][]int         // the functions given to each helper call that takes one
	MapsAt      map[int][]*object.Map // all the maps given to each helper call that takes one
	Written     map[*object.Map]bool  // the maps whose entries it may change
	Padded      map[int][]int         // by function: the offsets of the 8-byte slots that must be zeros when it starts
	ContextRead uint64                // bit i is set if it may read the 8 bytes at offset 8*i of the context
	ContextSize int
	Work        int // no run executes more instructions, if the profile limits that
}

// A Refusal is why a program may not run.
type Refusal struct {
	At          int
	Instruction string
	Source      string // "file:line: text", if the object says
	Reason      string
	cause       error
}

func (r *Refusal) Unwrap() error { return r.cause }

func (r *Refusal) Error() string {
	text := fmt.Sprintf("instruction %d", r.At)
	if r.Instruction != "" {
		text += " (" + r.Instruction + ")"
	}
	if text += ": " + r.Reason; r.Source != "" {
		text += "; at " + r.Source
	}
	return text
}

type verifier struct {
	*object.Program
	profile     *abi.Profile
	contextSize int
	joins       []bool // by instruction: paths may meet here
	facts       Facts
	results     map[string]*value // of global functions, by the chain of calls; nil for no result
	costs       map[string]int    // their work
	lastID      int
	stepLimit   int
	held, work  int // cells kept in memory, and cells copied or compared so far
}

// Program verifies p for a processor. An error about one instruction is a *Refusal.
func Program(p *object.Program, profile *abi.Profile) (*Facts, error) {
	return within(maxSteps, p, profile)
}

func within(steps int, p *object.Program, profile *abi.Profile) (*Facts, error) {
	v := &verifier{Program: p, stepLimit: steps, profile: profile, contextSize: -1, results: map[string]*value{}, joins: make([]bool, len(p.Code))}
	for _, c := range profile.Contexts {
		if p.Section == c.Section || strings.HasPrefix(p.Section, c.Section+"/") {
			v.contextSize = c.Size
		}
	}
	if v.contextSize < 0 {
		return nil, abi.Lacks("the engine has no hook for the section %s", p.Section)
	}
	err := p.Invalid
	if err == nil {
		err = p.Code.Check()
	}
	if malformed, ok := errors.AsType[*insn.Error](err); ok {
		return nil, &Refusal{At: malformed.At, Source: v.source(malformed.At), Reason: malformed.Reason}
	} else if err != nil {
		return nil, err
	}

	for at, in := range p.Code {
		if target, ok := in.Target(at); ok {
			v.joins[target] = true
		}
		if in.Op == insn.Call {
			v.joins[at+1] = true
		}
	}
	v.facts = Facts{Reached: make([]bool, len(p.Code)), StackDepth: map[int]int{}, MapAt: map[int]*object.Map{}}
	v.facts.BytesAt, v.facts.CallbacksAt, v.facts.Written = map[int]int{}, map[int][]int{}, map[*object.Map]bool{}
	v.facts.MapsAt, v.facts.Padded = map[int][]*object.Map{}, map[int][]int{}
	v.costs, v.facts.ContextSize = map[string]int{}, v.contextSize
	start := &state{frames: []frame{newFrame(0, 0)}}
	start.set(insn.R1, &value{referent: referent{kind: context}})
	if err := v.explore(start, v.checkEnd); err != nil {
		return nil, err
	}
	return &v.facts, nil
}

// checkEnd checks the state in which the program exits.
func (v *verifier) checkEnd(s *state) error {
	if _, err := s.read(insn.R0); err != nil {
		return err
	}
	return s.checkReleased()
}

func (v *verifier) refuse(at int, reason error) error {
	if _, placed := errors.AsType[*Refusal](reason); placed {
		return reason
	}
	return &Refusal{At: at, Instruction: v.Code[at].String(), Source: v.source(at), Reason: reason.Error(), cause: reason}
}

func (v *verifier) source(at int) string {
	line := v.Source(at)
	if line == nil {
		return ""
	}
	return strings.TrimSuffix(fmt.Sprintf("%s:%d: %s", path.Base(line.FileName()), line.LineNumber(), strings.TrimSpace(line.Line())), ": ")
}

func (v *verifier) newID() int {
	v.lastID++
	return v.lastID
}
