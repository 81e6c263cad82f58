//go:build long

package cuda

import (
	"testing"

	"xtop/internal/testenv"
	"xtop/recorder"
)

func TestLongLoopsSurviveTenAttachments(t *testing.T) {
	t.Parallel()
	for _, loop := range []string{"loop-graph", "loop 0"} {
		t.Run(loop, func(t *testing.T) {
			testenv.OnEachDriver(t, func(t *testing.T, d testenv.Driver) {
				program := testenv.Converse(t, d.Command())
				program.Expect(t, loop, "done")
				for round := range 10 {
					tr := attach(t, program.PID, round%2 == 0)
					tr.awaitKernels(2 * graphNodes)
					tr.detach()
					// Callbacks that are switched off at the wrong moment never come back.
					uncalled, kernels := 0, tr.launches(recorder.LaunchKernel)
					for _, l := range kernels {
						if l.Entry == 0 {
							uncalled++
						}
					}
					if uncalled > len(kernels)/2 {
						t.Fatalf("round %d: %d of %d kernels have no call", round, uncalled, len(kernels))
					}
					count(t, program)
				}
				if d.Fake {
					testenv.Eventually(t, "tracing to end", func() bool { return program.Ask(t, "tracing") == "0" })
				}
			})
		})
	}
}
