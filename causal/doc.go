// Package causal predicts what making a region of a running job faster would gain. It speeds the region up virtually,
// by holding back everything else, and counts visits to a progress point. docs/causal.md has the method.
//
// It exports nothing. A session reaches it through internal/experiments.
package causal
