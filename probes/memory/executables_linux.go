package memory

import (
	"os"

	"xtop/internal/elffile"
)

// maxExecutables bounds the programs that are looked into.
const maxExecutables = 1024

// prefixes are those under which jemalloc is linked into programs, as into Redis's own build and Rust's.
var prefixes = []string{"", "je_", "_rjem_"}

// executables finds the allocators that are linked into programs.
type executables map[string]bool

// add returns those of a program that is new. file leads to it from here.
func (seen executables) add(path, file string) (found []allocator) {
	if seen[path] || len(seen) >= maxExecutables {
		return nil
	}
	opened, err := os.Open(file)
	if err != nil {
		return nil
	}
	defer opened.Close()
	seen[path] = true
	f, err := elffile.New(opened)
	if err != nil {
		return nil // a script
	}
	for _, prefix := range prefixes {
		if _, ok := f.LookupSymbol(prefix + "malloc"); ok {
			found = append(found, allocator{file: path, prefix: prefix})
		}
	}
	return found
}
