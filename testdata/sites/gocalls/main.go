// Calls functions of each shape a known number of times, on stacks that grow, while the collector preempts them.
// Each line of input asks for another round.
package main

import (
	"bufio"
	"fmt"
	"os"
	"runtime"
	"sync"
)

//go:noinline
func leaf(a, b int) int { return a + b }

//go:noinline
func deep(n int) int {
	if n == 0 {
		return 0
	}
	return deep(n-1) + 1
}

//go:noinline
func wide(n int) int {
	var room [8192]int
	room[n] = n
	return leaf(room[n], room[0])
}

//go:noinline
func unchecked(numbers []int, i int) int { return numbers[i] + 1_000_000 }

//go:noinline
func load(p *int) int { return *p }

//go:noinline
func recovers(p *int) (n int) {
	defer func() {
		if recover() != nil {
			n = -1
		}
	}()
	return load(p)
}

//go:noinline
func first[T any](items []T) T {
	item := items[0]
	runtime.Gosched()
	return item
}

func round() []int {
	var group sync.WaitGroup
	sums := make([]int, 10)
	for i := range sums {
		group.Add(1)
		go func() {
			defer group.Done()
			sums[i] = deep(999) + wide(i) + unchecked([]int{i}, 0) + recovers(nil) + recovers(&i) + first([]int{i}) + len(first([]string{"a"}))
			runtime.GC()
		}()
	}
	group.Wait()
	return sums
}

func main() {
	fmt.Printf("ready\n%v\n", round())
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		fmt.Println(round())
	}
}
