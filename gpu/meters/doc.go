// Package meters reads GPUs once a second, with no injection: AMD's and Intel's from files, a Mac's from IOKit,
// NVIDIA's through NVML. That runs in a child process, the helper, because it needs the system's loader and
// because a call into a sick driver may never return.
package meters

import "os"

// helperFlag starts a copy of the program as the helper. A program that does not know it, such as a test, refuses it.
const helperFlag = "--nvml-helper"

// RunIfHelper turns the process into the helper if it was started as one, and then does not return.
// It is the first call of main.
func RunIfHelper() {
	if len(os.Args) == 2 && os.Args[1] == helperFlag {
		serve()
		os.Exit(0)
	}
}
