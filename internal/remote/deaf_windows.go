package remote

import (
	"os/exec"
	"syscall"
)

// deafCommand is exec.Command for a program that is to ignore Ctrl-C.
func deafCommand(path string, args ...string) *exec.Cmd {
	cmd := exec.Command(path, args...)
	cmd.SysProcAttr = &syscall.SysProcAttr{CreationFlags: syscall.CREATE_NEW_PROCESS_GROUP}
	return cmd
}
