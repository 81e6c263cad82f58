package cuda

import (
	"path"
	"slices"
	"strings"

	"xtop/recorder"
)

const (
	agentName      = "xtop-cuda-agent"
	driverLibrary  = "libcuda.so"
	maxEntryPoints = 1024
)

// entryPoints keeps one symbol for each of the driver's functions.
type entryPoints map[string]*recorder.Symbol

// endIn replaces the leaf frames of the agent, CUPTI and the driver's insides with the function that was called.
func (e entryPoints) endIn(stack recorder.Stack, function string) recorder.Stack {
	if e[function] == nil {
		if len(e) >= maxEntryPoints {
			clear(e)
		}
		e[function] = &recorder.Symbol{Name: function}
	}
	caller := slices.IndexFunc(stack.Frames, func(frame recorder.Frame) bool { return !belowTheCall(frame) })
	if caller < 0 {
		caller = len(stack.Frames)
	}
	stack.Frames = slices.Replace(stack.Frames, 0, caller, recorder.Frame{Symbol: e[function]})
	return stack
}

func belowTheCall(frame recorder.Frame) bool {
	return frame.Module != nil && slices.ContainsFunc([]string{agentName, "libcupti", driverLibrary}, func(library string) bool {
		return strings.Contains(path.Base(frame.Module.Path), library)
	})
}
