package ui

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	tea "charm.land/bubbletea/v2"

	"xtop/internal/fault"
	"xtop/internal/format"
	"xtop/internal/session/command"
	"xtop/recorder"
	"xtop/recorder/convert"
	"xtop/recorder/query"
	"xtop/ui/internal/help"
	"xtop/ui/internal/keys"
)

// A typedCommand is what can follow ":".
type typedCommand struct {
	name, usage, help string
	run               func(m *model, argument string) (tea.Cmd, error)
}

// errUsage is answered with the command's usage.
var errUsage = errors.New("usage")

var typedCommands = []typedCommand{
	{"goto", "4:12", "move to a time", (*model).runGoto},
	{"range", "30s", "a length, all, or from and to", (*model).runRange},
	{"speed", "4", "play at this speed", (*model).runSpeed},
	{"rank", "0,1", "only these ranks, or all", narrow(func(f *query.Filter) *[]int { return &f.Ranks })},
	{"pid", "48213", "only these processes, or all", narrow(func(f *query.Filter) *[]int { return &f.PIDs })},
	{"thread", "48220", "only these threads, or all", narrow(func(f *query.Filter) *[]int { return &f.TIDs })},
	{"gpu", "2,3", "only these GPUs, or all", narrow(func(f *query.Filter) *[]int { return &f.GPUs })},
	{"hide", "NAME", "hide a function", needed(func(m *model, name string) error { m.hide(name); return nil })},
	{"time", "libc:malloc", "time a function, or stop", (*model).runTime},
	{"progress", "syscall:write", "start causal experiments", (*model).runProgress},
	{"try", "parse.c:88", "try this region too", (*model).runRegion},
	{"theme", "light", "a theme, or a theme file", needed(func(m *model, name string) error { return m.SetTheme(expandHome(name)) })},
	{"detail", "full", "GPU detail: auto or full", (*model).runDetail},
	{"save", "FILE", "save the session so far", func(m *model, file string) (tea.Cmd, error) { return m.save(expandHome(file)), nil }},
	{"export", "svg [FILE]", "write the view in a format", (*model).runExport},
	{"record", "FILE", "start recording", func(m *model, file string) (tea.Cmd, error) { return m.record(expandHome(file)), nil }},
	{"quit", "", "quit and detach", func(m *model, _ string) (tea.Cmd, error) { return m.doSession(keys.Quit), nil }},
}

func commandTopic() help.Topic {
	topic := help.Topic{Title: "Commands"}
	for _, c := range typedCommands {
		topic.Entries = append(topic.Entries, [2]string{commandPrefix + c.name + " " + c.usage, c.help})
	}
	return topic
}

// commandsFrom returns the commands whose name starts with the first word of line.
func commandsFrom(line string) []typedCommand {
	word, _, _ := strings.Cut(strings.TrimSpace(line), " ")
	return slices.DeleteFunc(slices.Clone(typedCommands), func(c typedCommand) bool { return !strings.HasPrefix(c.name, word) })
}

// commandHint lists the commands that line could become, or explains the only one.
func commandHint(line string) string {
	found := commandsFrom(line)
	if len(found) == 1 && found[0].name == "export" {
		return strings.Join(convert.FormatNames(), " ") + ", then a file if you like"
	}
	if len(found) == 1 {
		return found[0].name + " " + found[0].usage + "   " + found[0].help
	}
	var names []string
	for _, c := range found {
		names = append(names, c.name)
	}
	return strings.Join(names, " ")
}

// execute runs a command, whose name may be cut short as long as it stays the only one.
func (m *model) execute(line string) tea.Cmd {
	word, argument, _ := strings.Cut(strings.TrimSpace(line), " ")
	found := commandsFrom(line)
	switch {
	case word == "":
		return nil
	case len(found) == 0:
		m.fail(fault.New(m.Keys.Key(keys.Help)+" lists them.", "there is no command %q", word))
		return nil
	case len(found) > 1:
		m.fail(fault.New("Type more of it.", "%q could be: %s", word, commandHint(line)))
		return nil
	}
	c := found[0]
	cmd, err := c.run(m, strings.TrimSpace(argument))
	if errors.Is(err, errUsage) {
		err = fault.New("Try: :"+c.name+" "+c.usage, "%s: %s", c.name, c.help)
	}
	if err != nil {
		m.fail(err)
	}
	return cmd
}

func expandHome(file string) string {
	rest, ok := strings.CutPrefix(file, "~/")
	if home, err := os.UserHomeDir(); ok && err == nil {
		return filepath.Join(home, rest)
	}
	return file
}

func needed(run func(m *model, argument string) error) func(*model, string) (tea.Cmd, error) {
	return func(m *model, argument string) (tea.Cmd, error) {
		if argument == "" {
			return nil, errUsage
		}
		return nil, run(m, argument)
	}
}

func narrow(field func(*query.Filter) *[]int) func(*model, string) (tea.Cmd, error) {
	return needed(func(m *model, list string) error {
		var ids []int
		for word := range strings.FieldsSeq(strings.ReplaceAll(list, ",", " ")) {
			if id, err := strconv.Atoi(word); err == nil && id >= 0 {
				ids = append(ids, id)
			} else if list != "all" {
				return errUsage
			}
		}
		*field(&m.request.Filter) = ids
		return nil
	})
}

// instant reads a position. One beyond the end of a recording is an error, except as the end of a range.
func (m *model) instant(text string, isEnd bool) (recorder.Time, error) {
	t := &m.request.Time
	offset, err := format.ParseClock(text)
	switch {
	case text == "":
		return 0, errUsage
	case text == "end":
		return t.Session.To, nil
	case err != nil:
		return 0, err
	case offset > t.Session.Duration() && !isEnd && !t.Live:
		return 0, fault.New("It ends at "+t.Clock(t.Session.To)+".", "the session has no %s", text)
	}
	return t.Session.From.Add(offset), nil
}

func (m *model) runGoto(argument string) (tea.Cmd, error) {
	at, err := m.instant(argument, false)
	if err == nil {
		m.request.Time.Goto(at)
		m.timeMoved()
	}
	return nil, err
}

func (m *model) runRange(argument string) (tea.Cmd, error) {
	switch words := strings.Fields(strings.NewReplacer(" to ", " ", "-", " ").Replace(argument)); {
	case argument == "all":
		m.request.Time.SetSpan(0)
	case len(words) == 1:
		span, err := format.ParseClock(argument)
		if err != nil {
			return nil, err
		}
		m.request.Time.SetSpan(span)
	case len(words) == 2:
		from, err := m.instant(words[0], false)
		if err != nil {
			return nil, err
		}
		to, err := m.instant(words[1], true)
		if err != nil {
			return nil, err
		}
		if to <= from {
			return nil, fault.New("Put the earlier time first.", "the range from %s to %s is empty", words[0], words[1])
		}
		m.request.Time.Select(from, to)
	default:
		return nil, errUsage
	}
	return nil, nil
}

func (m *model) runSpeed(argument string) (tea.Cmd, error) {
	speed, err := strconv.ParseFloat(strings.TrimSuffix(argument, "x"), 64)
	if err != nil || !(speed > 0) {
		return nil, errUsage
	}
	m.request.Time.SetSpeed(speed)
	return nil, nil
}

func (m *model) runDetail(argument string) (tea.Cmd, error) {
	if argument != "auto" && argument != "full" {
		return nil, errUsage
	}
	return m.send(command.SetGPUDetail{Full: argument == "full"}), nil
}
