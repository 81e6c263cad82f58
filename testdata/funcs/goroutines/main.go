// Goroutines calls a function 1,000 times from 100 goroutines. The function grows their stacks and yields.
package main

import (
	"fmt"
	"sync"
	"sync/atomic"
	"time"
)

//go:noinline
func deep(depth int) int {
	var frame [256]int
	if frame[depth] = depth; depth == 0 {
		time.Sleep(2 * time.Millisecond)
		return 0
	}
	return deep(depth-1) + frame[depth]
}

//go:noinline
func handle(depth int) int { return deep(depth) + 1 }

func main() {
	var sum atomic.Int64
	var all sync.WaitGroup
	for range 100 {
		all.Go(func() {
			for i := range 10 {
				sum.Add(int64(handle(10 * i)))
			}
		})
	}
	all.Wait()
	fmt.Println(sum.Load())
}
