// Package syscalls names the system calls of Linux on x86-64.
package syscalls

import (
	_ "embed"
	"strconv"
	"strings"
	"sync"
)

//go:embed amd64.txt
var table string

// Numbers returns the number of each name. The caller must not change it.
var Numbers = sync.OnceValue(func() map[string]int {
	numbers := map[string]int{}
	for line := range strings.Lines(table) {
		text, name, _ := strings.Cut(strings.TrimSpace(line), " ")
		if number, err := strconv.Atoi(text); err == nil {
			numbers[name] = number
		}
	}
	return numbers
})
