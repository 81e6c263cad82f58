//go:build unix

package remote

import "os/exec"

// deafCommand is exec.Command for a program that is to ignore Ctrl-C and hang-ups.
func deafCommand(path string, args ...string) *exec.Cmd {
	return exec.Command("/bin/sh", append([]string{"-c", `trap "" INT HUP; exec "$@"`, "sh", path}, args...)...)
}
