// A Go program to hook, under its own profiler. It takes a command a line, and answers each with a number.
package main

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"runtime"
	"runtime/pprof"
	"strconv"
	"sync"
	"syscall"
)

// grow returns its argument, on a stack that has to move.
//
//go:noinline
func grow(depth int) int {
	var room [64]int
	room[depth%64] = depth
	if depth == 0 {
		runtime.Gosched()
	} else if grow(depth-1) != depth-1 {
		panic("a wrong result")
	}
	return room[depth%64]
}

func answer(w http.ResponseWriter, r *http.Request) {
	n, _ := strconv.Atoi(r.URL.Path[1:])
	fmt.Fprint(w, n+grow(n%40)-n%40)
}

func obey(command string, n, m int) int {
	switch command {
	case "grow":
		var all sync.WaitGroup
		for range n {
			all.Go(func() { grow(m) })
		}
		runtime.GC()
		all.Wait()
	case "syscall":
		for range n {
			syscall.Getppid()
		}
	case "chdir": // the sum of the errors
		for range n {
			errno, _ := errors.AsType[syscall.Errno](syscall.Chdir("/"))
			m += int(errno)
		}
		return m
	case "serve":
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			panic(err)
		}
		go func() { panic(http.Serve(listener, http.HandlerFunc(answer))) }()
		return listener.Addr().(*net.TCPAddr).Port
	}
	return n
}

func main() {
	if err := pprof.StartCPUProfile(io.Discard); err != nil {
		panic(err)
	}
	fmt.Println("ready")
	for {
		var command string
		var n, m int
		if _, err := fmt.Scan(&command, &n, &m); err != nil {
			return
		}
		fmt.Println(obey(command, n, m))
	}
}
