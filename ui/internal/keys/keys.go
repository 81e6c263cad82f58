// Package keys holds the one table of keys, which drives dispatch, the footer, help and the manual.
package keys

import (
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"xtop/internal/fault"
)

// An Action is something that a key does.
type Action string

// A Scope is a set of views, and of kinds of session.
type Scope uint

// The views, and the kinds of session to which a binding can be limited.
const (
	Flame Scope = 1 << iota
	Top
	Launches
	Warps
	Causal
	Probes
	Timeline
	Calls
	Picker

	InLive
	InReplay
	InRun
)

// A Binding gives an action its keys.
type Binding struct {
	Action Action
	Keys   []string
	Scope  Scope
	Help   string
}

func (b Binding) appliesIn(scope Scope) bool {
	needs := b.Scope &^ all
	return b.Scope&scope&all != 0 && scope&needs == needs
}

// A Group is a titled list of bindings.
type Group struct {
	Title    string
	Bindings []Binding
}

// A Hint reminds the user of an action in the footer.
type Hint struct {
	Action Action
	Text   string
}

// A Map is the table with a user's changes.
type Map struct {
	groups  []Group
	rebound map[string]Action
}

// Default returns the table as it ships.
func Default() *Map {
	m := &Map{groups: slices.Clone(groups), rebound: map[string]Action{}}
	for i := range m.groups {
		m.groups[i].Bindings = slices.Clone(m.groups[i].Bindings)
	}
	return m
}

func (m *Map) bindings(yield func(*Binding) bool) {
	for _, group := range m.groups {
		for i := range group.Bindings {
			if !yield(&group.Bindings[i]) {
				return
			}
		}
	}
}

func (m *Map) binding(action Action) *Binding {
	for b := range m.bindings {
		if b.Action == action {
			return b
		}
	}
	return nil
}

// Action returns what a key does in a scope, or "". Ctrl-c quits however keys are bound.
func (m *Map) Action(key string, scope Scope) Action {
	if key == "ctrl+c" {
		return Quit
	}
	for b := range m.bindings {
		if b.appliesIn(scope) && slices.Contains(b.Keys, key) {
			return b.Action
		}
	}
	return ""
}

// Key returns the first key of an action as the screen spells it, or "" when it has none.
func (m *Map) Key(action Action) string {
	if b := m.binding(action); b != nil && len(b.Keys) > 0 {
		return Spell(b.Keys[0])
	}
	return ""
}

// Applies reports whether an action has a key in a scope.
func (m *Map) Applies(action Action, scope Scope) bool {
	b := m.binding(action)
	return b != nil && len(b.Keys) > 0 && b.appliesIn(scope)
}

// Groups returns the bindings that have a key in a scope.
func (m *Map) Groups(scope Scope) []Group {
	var found []Group
	for _, group := range m.groups {
		group.Bindings = slices.DeleteFunc(slices.Clone(group.Bindings), func(b Binding) bool { return !m.Applies(b.Action, scope) })
		if len(group.Bindings) > 0 {
			found = append(found, group)
		}
	}
	return found
}

// Spell returns a key as the screen shows it: "ctrl-s".
func Spell(key string) string { return modifier.ReplaceAllString(key, "$1-") }

var (
	modifier = regexp.MustCompile(`(ctrl|alt|shift)[-+]`)
	// longKey leaves out what a plain terminal cannot tell apart: ctrl+i is tab, ctrl+m is enter, and f3 is a
	// report of the cursor's position.
	longKey = regexp.MustCompile(`^(ctrl\+[a-hj-ln-z]|alt\+[a-z0-9]|shift\+tab|space|enter|esc|tab|backspace|f[124-9]|f1[0-2]|` +
		`(ctrl\+|alt\+|shift\+)?(up|down|left|right|home|end|pgup|pgdown|insert|delete))$`)
)

func parseKey(key string) (string, error) {
	if key == " " {
		return "space", nil
	}
	if r, size := utf8.DecodeRuneInString(key); size == len(key) && r != utf8.RuneError && unicode.IsGraphic(r) {
		return key, nil
	}
	if long := modifier.ReplaceAllString(strings.ToLower(strings.TrimSpace(key)), "$1+"); longKey.MatchString(long) {
		return long, nil
	}
	return "", fault.New(`Write one character, or a name such as "ctrl+s", "alt+x", "space", "pgup" or "f2".`, "%q is not a key", key)
}

// Bind replaces the keys of an action, taking them from any action that has them by default.
func (m *Map) Bind(action Action, keys []string) error {
	target := m.binding(action)
	if target == nil {
		var names []string
		for b := range m.bindings {
			names = append(names, string(b.Action))
		}
		return fault.New("The actions are "+strings.Join(names, ", ")+".", "unknown action %q", action)
	}
	target.Keys = nil
	for _, key := range keys {
		key, err := parseKey(key)
		if err != nil {
			return err
		}
		if other, taken := m.rebound[key]; taken && other != action {
			return fault.New("Give one of them another key.", "%q is bound to both %s and %s", key, other, action)
		}
		if key == "ctrl+c" && action != Quit {
			return fault.New("Choose another key.", "ctrl+c always quits")
		}
		m.rebound[key] = action
		for b := range m.bindings {
			b.Keys = slices.DeleteFunc(slices.Clone(b.Keys), func(k string) bool { return k == key })
		}
		target.Keys = append(target.Keys, key)
	}
	return nil
}
