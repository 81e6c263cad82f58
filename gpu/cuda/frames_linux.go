package cuda

import (
	"path"
	"strings"

	"xtop/recorder"
)

const agentName = "xtop-cuda-agent"

// withoutTracer drops the leaf frames that only tracing put there: the agent's, CUPTI's, and those of the driver
// that called them. The stack then ends in the driver's entry point.
func withoutTracer(stack recorder.Stack) recorder.Stack {
	frames := stack.Frames
	for len(frames) > 0 && (inLibrary(frames[0], agentName) || inLibrary(frames[0], "libcupti")) {
		frames = frames[1:]
	}
	for len(frames) > 1 && inLibrary(frames[0], driverLibrary) && inLibrary(frames[1], driverLibrary) {
		frames = frames[1:]
	}
	stack.Frames = frames
	return stack
}

const driverLibrary = "libcuda.so"

func inLibrary(frame recorder.Frame, name string) bool {
	return frame.Module != nil && strings.Contains(path.Base(frame.Module.Path), name)
}
