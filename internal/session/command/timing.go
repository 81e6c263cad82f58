package command

import "strings"

// TimeFunction starts timing a function in every process of the job.
type TimeFunction struct {
	Library string // a path or a name; empty for any file
	Name    string
}

// StopTiming ends what TimeFunction or --func began.
type StopTiming struct{ Name string }

// ParseFunction reads [LIBRARY:]SYMBOL. A symbol may hold "::", and single colons after a bracket.
func ParseFunction(text string) TimeFunction {
	library, name, found := strings.Cut(text, ":")
	if !found || strings.HasPrefix(name, ":") || strings.ContainsAny(library, "[(<") {
		return TimeFunction{Name: text}
	}
	return TimeFunction{Library: library, Name: name}
}

func (TimeFunction) isCommand() {}
func (StopTiming) isCommand()   {}
