//go:build linux && !cgo && !embedhelper

package meters

import (
	"strings"
	"testing"

	"xtop/internal/fault"
)

func TestCheckSaysWhyMetersAreMissing(t *testing.T) {
	_, err := Check(t.Context())
	if err == nil {
		t.Fatal("Check found meters in a build without a helper")
	}
	if cause, remedy := fault.Split(err); !strings.Contains(cause, "without cgo") || remedy == "" {
		t.Errorf("cause %q, remedy %q", cause, remedy)
	}
}
