//go:build ignore

// Spends its time on Go's system stack, in the vDSO and in the runtime, under two callers in turn.
package main

import (
	"os"
	"runtime"
	"time"
)

var sink int64 //nolint:unused // written so that the work is not optimised away

//go:noinline
func readClock() {
	for range 2000 {
		sink += time.Now().UnixNano()
	}
}

//go:noinline
func readStats() {
	var frames [1024]byte
	for range 20 {
		sink += int64(runtime.Stack(frames[:], false))
	}
}

func main() {
	_, _ = os.Stdout.WriteString("ready\n")
	for {
		readClock()
		readStats()
	}
}
