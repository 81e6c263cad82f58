package recorder

import "os"

// Windows itself refuses to remove a file that is being written.

func markInUse(*os.File) {}

func inUse(*os.File) bool { return false }
