//go:build darwin || freebsd

package launch

import "os"

func ownProgram() string {
	path, _ := os.Executable() // starting no path fails in turn
	return path
}

// takeName does nothing: here only an exec renames a process.
func takeName(string) {}
