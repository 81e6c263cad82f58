// Package nameless makes temporary files that go when they are closed, however xtop ends.
package nameless

import (
	"cmp"
	"os"
)

// Create makes a file in dir, or in the system's temporary directory if dir is empty.
func Create(dir string) (*os.File, error) { return create(cmp.Or(dir, os.TempDir())) }
