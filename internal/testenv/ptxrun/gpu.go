package ptxrun

import (
	"encoding/json"
	"os"
	"os/exec"
	"testing"
	"time"

	"xtop/internal/testenv"
)

// A GPU is the first of the machine, through testdata/gpu/device.py.
type GPU struct {
	tb       testing.TB
	requests *json.Encoder
	answers  *json.Decoder
}

// OpenGPU skips the test if there is none.
func OpenGPU(tb testing.TB) *GPU {
	tb.Helper()
	testenv.GPU(tb)
	cmd := exec.Command(testenv.Tool(tb, "python3"), testenv.Path(tb, "testdata/gpu/device.py"))
	cmd.Stderr = os.Stderr
	input, err := cmd.StdinPipe()
	if err != nil {
		tb.Fatal(err)
	}
	output, err := cmd.StdoutPipe()
	if err != nil {
		tb.Fatal(err)
	}
	if err := cmd.Start(); err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
	return &GPU{tb, json.NewEncoder(input), json.NewDecoder(output)}
}

type request = map[string]any

type answer struct {
	Number uint64
	Data   []byte
	Error  string
}

func (g *GPU) ask(r request) (a answer) {
	g.tb.Helper()
	err := g.requests.Encode(r)
	if err == nil {
		err = g.answers.Decode(&a)
	}
	if err != nil || a.Error != "" {
		g.tb.Fatalf("%s %v on the GPU: %s %v", r["op"], r["kernel"], a.Error, err)
	}
	return a
}

// SM implements Device.
func (g *GPU) SM() int { return int(g.ask(request{"op": "sm"}).Number) }

// Alloc implements Device.
func (g *GPU) Alloc(size int64) uint64 { return g.ask(request{"op": "alloc", "size": size}).Number }

// Read implements Device.
func (g *GPU) Read(address uint64, to []byte) {
	copy(to, g.ask(request{"op": "read", "address": address, "size": len(to)}).Data)
}

// Write implements Device.
func (g *GPU) Write(address uint64, from []byte) {
	if len(from) > 0 {
		g.ask(request{"op": "write", "address": address, "data": from})
	}
}

// Load implements Device.
func (g *GPU) Load(ptx string) uint64 { return g.ask(request{"op": "load", "text": ptx}).Number }

// Run implements Device.
func (g *GPU) Run(l Launch) time.Duration { return g.launch(l, true) }

// Start does not wait for the launches. Copies go on beside them, and the next Run waits for them.
func (g *GPU) Start(l Launch) { g.launch(l, false) }

func (g *GPU) launch(l Launch, wait bool) time.Duration {
	l = l.filled()
	return time.Duration(g.ask(request{
		"op": "launch", "module": l.Module, "kernel": l.Kernel, "grid": l.Grid, "block": l.Block, "args": l.Args, "repeat": l.Repeat, "wait": wait,
	}).Number)
}
