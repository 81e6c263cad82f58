package target

import "testing"

// WithoutChildrenFiles makes the kernel seem to lack them until the test ends.
func WithoutChildrenFiles(tb testing.TB) {
	old := hasChildrenFiles
	hasChildrenFiles = func() bool { return false }
	tb.Cleanup(func() { hasChildrenFiles = old })
}
