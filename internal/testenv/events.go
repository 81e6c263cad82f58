package testenv

import (
	"reflect"
	"slices"
	"sync"

	"xtop/recorder"
)

// Events is a recorder.Sink that keeps what a collector emits.
type Events struct {
	mu  sync.Mutex
	all []recorder.Event
}

// Emit keeps a copy of e.
func (s *Events) Emit(e recorder.Event) {
	kept := reflect.New(reflect.TypeOf(e).Elem())
	kept.Elem().Set(reflect.ValueOf(e).Elem())
	e, _ = kept.Interface().(recorder.Event)
	switch e := e.(type) {
	case *recorder.Sample:
		e.Stack.Frames = slices.Clone(e.Stack.Frames)
	case *recorder.Span:
		e.Parts, e.Marks, e.Attributes = slices.Clone(e.Parts), slices.Clone(e.Marks), slices.Clone(e.Attributes)
	case *recorder.Wait:
		e.Stack.Frames = slices.Clone(e.Stack.Frames)
	case *recorder.Amount:
		e.Stack.Frames = slices.Clone(e.Stack.Frames)
	case *recorder.Launch:
		e.Stack.Frames = slices.Clone(e.Stack.Frames)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.all = append(s.all, e)
}

// EventsOf returns the events of one type that s has taken so far.
func EventsOf[E recorder.Event](s *Events) []E {
	s.mu.Lock()
	defer s.mu.Unlock()
	var found []E
	for _, e := range s.all {
		if e, ok := e.(E); ok {
			found = append(found, e)
		}
	}
	return found
}

// Names returns the function names of a stack, root first.
func Names(stack recorder.Stack) []string {
	var names []string
	for _, frame := range slices.Backward(stack.Frames) {
		if frame.Module != nil {
			names = append(names, frame.Module.Symbols.Function(frame.Addr).Name)
		} else {
			names = append(names, frame.Symbol.Name)
		}
	}
	return names
}
