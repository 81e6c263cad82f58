// Xtop is a terminal profiler for running processes and their GPU work.
package main

import (
	"os"

	"xtop/internal/cli"
)

func main() {
	os.Exit(cli.Main())
}
