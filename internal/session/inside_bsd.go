//go:build darwin || freebsd

package session

import (
	"slices"

	"xtop/internal/fault"
	"xtop/internal/session/command"
	"xtop/recorder"
)

// Nothing works from inside the target on these systems.
type (
	inside  struct{}
	program struct{}
)

func (*Session) prepareInside()                               {}
func (*Session) connectInside(bool)                           {}
func (*Session) agentEnvironment() []string                   { return nil }
func (*Session) closeLauncher()                               {}
func (*Session) masked(recording recorder.Sink) recorder.Sink { return recording }
func (*Session) doInside(command.Command) error {
	return fault.New("Attach to HOST:PID on Linux", "xtop can put code into a target only on Linux")
}

// HookedFunctions is false.
func (*Session) HookedFunctions() bool { return false }

// RecordsRequests reports whether a probe that sees HTTP requests has been named, for another host to run.
func (o Options) RecordsRequests() bool {
	return slices.Contains(o.Probes, "tls") || slices.Contains(o.Probes, "http")
}
