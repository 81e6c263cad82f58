//go:build ignore

// Keeps busy in the part of the Go runtime that its argument names.
package main

import (
	"os"
	"runtime"
	"syscall"
	"time"
	_ "unsafe"
)

var sink any //nolint:unused // written so that the work is not optimised away

//go:noinline
func readClock() { _ = time.Now() }

//go:noinline
func descend(depth int) {
	if depth > 0 {
		descend(depth - 1)
	}
}

//go:noinline
func grow(done chan bool) {
	descend(5000)
	done <- true
}

//go:noinline
func allocate() { sink = make([]*int, 8<<10) }

//go:noinline
func signalSelf() { _ = syscall.Tgkill(os.Getpid(), syscall.Gettid(), syscall.SIGURG) }

// tour runs on the first thread, for a test that steps through it.
//
//go:noinline
func tour() {
	procPin() // or it would spend its slow steps being preempted
	signalSelf()
	readClock()
	wide()
	finish()
}

//go:linkname procPin runtime.procPin
func procPin() int

// wide makes the stack grow.
//
//go:noinline
func wide() byte {
	var locals [8 << 10]byte
	locals[len(os.Args)] = 1
	return locals[os.Getpid()%len(locals)]
}

//go:noinline
func finish() {}

func init() {
	if os.Args[1] == "tour" {
		runtime.LockOSThread()
	}
}

func main() {
	work := map[string]func(){
		"clock":    readClock,
		"allocate": allocate,
		"signal":   signalSelf,
		"tour":     tour,
		"yield":    runtime.Gosched,
		"grow": func() {
			done := make(chan bool)
			go grow(done)
			<-done
		},
	}[os.Args[1]]
	_, _ = os.Stdout.WriteString("ready\n")
	for {
		work()
	}
}
