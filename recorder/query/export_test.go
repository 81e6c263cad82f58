package query

import "testing"

// LimitTrees lowers the limits of a profile's size for one test.
func LimitTrees(t *testing.T, branches, inverted int) {
	oldBranches, oldInverted := maxBranches, maxInverted
	maxBranches, maxInverted = branches, inverted
	t.Cleanup(func() { maxBranches, maxInverted = oldBranches, oldInverted })
}
