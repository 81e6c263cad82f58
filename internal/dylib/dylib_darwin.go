package dylib

import (
	"fmt"

	"github.com/ebitengine/purego"
)

// Bind loads a library for good. functions maps the name of each of its functions to the address of a Go variable with
// the same signature, which it sets.
func Bind(path string, functions map[string]any) error {
	library, err := purego.Dlopen(path, purego.RTLD_LAZY|purego.RTLD_LOCAL)
	if err != nil {
		return fmt.Errorf("load %s: %w", path, err)
	}
	for name, variable := range functions {
		addr, err := purego.Dlsym(library, name)
		if err != nil {
			return fmt.Errorf("find %s in %s: %w", name, path, err)
		}
		purego.RegisterFunc(variable, addr)
	}
	return nil
}
