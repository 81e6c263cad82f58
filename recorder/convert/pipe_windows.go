package convert

import "os"

// awaitWriter has nothing to wait for: a pipe opens only once it has a writer.
func awaitWriter(*os.File) {}
