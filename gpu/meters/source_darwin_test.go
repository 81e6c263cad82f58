package meters

import (
	"strings"
	"testing"

	"xtop/gpu/meters/internal/iokit"
	"xtop/gpu/meters/internal/protocol"
	"xtop/recorder"
)

func TestThisMacsGPU(t *testing.T) {
	d, err := openRegistry(everyone)
	if err != nil || !strings.HasPrefix(d.devices()[0].Name, "Apple M") {
		t.Skipf("needs a GPU of Apple's: %v", err)
	}
	states, err := d.ask(t.Context(), queryPatience, protocol.Request{Read: []string{d.devices()[0].UUID}})
	if err != nil || len(states) != 1 {
		t.Fatalf("got %+v, %v", states, err)
	}
	if _, ok := states[0].Values[recorder.GPUBusy]; !ok || states[0].Values[recorder.GPUMemoryUsed] == 0 {
		t.Errorf("got %+v", states[0])
	}
}

func TestIOKitLoads(t *testing.T) {
	if _, err := iokit.Open(); err != nil {
		t.Error(err)
	}
}
