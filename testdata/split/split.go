//go:build ignore

// Spends 60, 30 and 10 percent of its time under w60, w30 and w10.
package main

import "os"

var sink uint64 //nolint:unused // written so that the work is not optimised away

// spin has no frame, so a walk of frame pointers misses its caller.
//
//go:noinline
func spin(rounds uint64) {
	for i := range rounds {
		sink += i
	}
}

//go:noinline
func w60() { spin(600000) }

//go:noinline
func w30() { spin(300000) }

//go:noinline
func w10() { spin(100000) }

//go:noinline
func step() {
	w60()
	w30()
	w10()
}

//go:noinline
func root_loop() { //nolint:revive // named as in the other languages
	for {
		step()
	}
}

func main() {
	_, _ = os.Stdout.WriteString("ready\n")
	root_loop()
}
