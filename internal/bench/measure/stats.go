// Package measure has what the CPU and the GPU comparison share: statistics, and running xtop as a user would.
package measure

import (
	"fmt"
	"math"
	"slices"
)

// An Estimate is a value with the half-width of its 95% interval.
type Estimate struct{ Value, Margin float64 }

// Mean estimates the mean of independent values.
func Mean(values []float64) Estimate {
	n := float64(len(values))
	var sum, squares float64
	for _, v := range values {
		sum += v
	}
	for _, v := range values {
		squares += (v - sum/n) * (v - sum/n)
	}
	// Student's quantile, to within 2% from five values on.
	quantile := 1.96 + 2.4/(n-1) + 3/((n-1)*(n-1))
	return Estimate{sum / n, quantile * math.Sqrt(squares/(n-1)/n)}
}

// Added estimates by what share the times in with exceed those in without, which were taken in turns with them.
func Added(with, without []float64) Estimate {
	differences := make([]float64, len(with))
	for i := range with {
		differences[i] = with[i] - without[i]
	}
	return Mean(differences).Scale(1 / Mean(without).Value)
}

// Minus returns the difference of two independent estimates.
func (e Estimate) Minus(other Estimate) Estimate {
	return Estimate{e.Value - other.Value, math.Hypot(e.Margin, other.Margin)}
}

// Plus returns the sum of two independent estimates.
func (e Estimate) Plus(other Estimate) Estimate { return e.Minus(other.Scale(-1)) }

// Scale multiplies the estimate.
func (e Estimate) Scale(factor float64) Estimate {
	return Estimate{e.Value * factor, e.Margin * math.Abs(factor)}
}

// Percent writes a share as "+1.2% ±0.3".
func (e Estimate) Percent() string { return fmt.Sprintf("%+.1f%% ±%.1f", 100*e.Value, 100*e.Margin) }

// Median returns the middle value.
func Median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }
