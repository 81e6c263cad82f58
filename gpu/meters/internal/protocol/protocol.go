// Package protocol is what xtop and its NVML helper say to each other: one JSON value a line, over a socket.
// The helper sends a Hello, then answers each Request with a Reply. It ends when the socket closes.
package protocol

import "xtop/recorder"

// Socket is the helper's descriptor. It is not standard output, to which NVIDIA's libraries may print.
const Socket = 3

// A Hello reports how NVML started.
type Hello struct {
	Cause, Remedy string // set when it did not
	Driver        string // its version
	Devices       []Device
}

// A Device is a GPU, or one MIG instance of a GPU.
type Device struct {
	UUID, Name string
	Index      int // nvidia-smi's; instances share their GPU's
	Minor      int // N of /dev/nvidiaN; -1 when unknown
}

// A Request names devices by UUID.
type Request struct {
	Read []string // everything
	List []string // their processes only
}

// A Reply has a State for each known device of the Request.
type Reply struct {
	States []State
}

// A State is what a device says of itself now. What it does not say is left out.
type State struct {
	UUID      string
	Lost      bool                      `json:",omitempty"`
	Values    map[recorder.Metric]int64 `json:",omitempty"`
	Processes []Process                 `json:",omitempty"`
	// Busy gives the percent of time for which each pid ran kernels since the last read. An idle one is absent.
	// It is nil when unknown.
	Busy map[int]int64
	// Xids holds the codes of the errors since the last read. It is nil when they cannot be watched.
	Xids []uint64
}

// A Process is a user of a device. Its pid is the driver's, which may belong to another namespace.
type Process struct {
	PID    int
	Memory int64 // bytes; -1 when unknown
}
