// Spins in C, and in Go that C has called back on a stack that has moved since.
package main

// void c_outer(void);
import "C"

import "os"

var sink int

//go:noinline
func descend(depth int) {
	if depth > 0 {
		descend(depth - 1)
	}
}

//export goInner
//go:noinline
func goInner() {
	descend(1000)
	for i := range 200000 {
		sink += i
	}
}

//go:noinline
func call(done chan bool) {
	C.c_outer()
	done <- true
}

func main() {
	_, _ = os.Stdout.WriteString("ready\n")
	for done := make(chan bool); ; <-done {
		go call(done)
	}
}
