package remote

import (
	"regexp"
	"strings"
)

// A Target is a process on another host.
type Target struct {
	Host    string // as ssh takes it, with or without a user
	Process string // a pid or a name
}

// targetPattern lets a host hold nothing that ssh could take for an option, or a ProxyCommand's shell for syntax.
var targetPattern = regexp.MustCompile(`^((?:\w[\w.@+-]*@)?)(\w[\w.+-]*|\[[[:xdigit:]:.]+(?:%\w+)?\]):([^\s:].*)$`)

// ParseTarget reads [USER@]HOST:PROCESS. An IPv6 address goes in brackets.
func ParseTarget(text string) (Target, bool) {
	match := targetPattern.FindStringSubmatch(text)
	if match == nil {
		return Target{}, false
	}
	return Target{Host: match[1] + strings.Trim(match[2], "[]"), Process: match[3]}, true
}
