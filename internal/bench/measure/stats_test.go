package measure

import (
	"math"
	"math/rand/v2"
	"testing"
)

func TestIntervalsCoverTheTruth(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for _, n := range []int{5, 200} {
		const trials = 4000
		covered := 0
		for range trials {
			with, without := make([]float64, n), make([]float64, n)
			for i := range n {
				drift := random.NormFloat64()
				with[i], without[i] = 103+drift+random.NormFloat64(), 100+drift+random.NormFloat64()
			}
			if e := Added(with, without); math.Abs(e.Value-0.03) <= e.Margin {
				covered++
			}
		}
		if share := float64(covered) / trials; share < 0.93 || share > 0.97 {
			t.Errorf("%d pairs: %.1f%% of intervals cover the truth", n, 100*share)
		}
	}
}
