package inject

import (
	"errors"
	"os/exec"
	"testing"
)

func TestShadowStacksAreRefused(t *testing.T) {
	s := start(t, exec.Command(buildSteady(t), "pause"))
	if err := checkThread(s.Process, s.PID, "x86_Thread_features:\tshstk\n", neededCalls); !errors.Is(err, errors.ErrUnsupported) {
		t.Errorf("got %v", err)
	}
}
