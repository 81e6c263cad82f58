// Prints what the runtime knows of an address inside two inlined calls: its offset from its function's entry, and
// the calls.
package main

import "runtime"

//go:noinline
func report() {
	var pcs [3]uintptr
	runtime.Callers(2, pcs[:])
	frames := runtime.CallersFrames(pcs[:])
	for i := range pcs {
		frame, _ := frames.Next()
		if i == 0 {
			println(frame.PC - frame.Entry)
		}
		println(frame.Function, frame.File, frame.Line)
	}
}

func inner() { report() }

func outer() { inner() }

//go:noinline
func work() { outer() }

func main() { work() }
