package session

import (
	"slices"
	"testing"

	"xtop/internal/features"
)

func TestOtherSystemsKnowEveryCollector(t *testing.T) {
	for _, c := range collectors {
		if c.name != ProbeCPU && !slices.ContainsFunc(features.All, func(f features.Feature) bool { return slices.Contains(f.Collectors(), c.name) }) {
			t.Errorf("internal/features lacks %q", c.name)
		}
	}
}
