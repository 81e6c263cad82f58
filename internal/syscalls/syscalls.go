// Package syscalls names the system calls of Linux on this processor.
package syscalls

import (
	_ "embed"
	"runtime"
	"strconv"
	"strings"
	"sync"
)

var (
	//go:embed amd64.txt
	amd64 string
	//go:embed arm64.txt
	arm64 string
)

// Numbers returns the number of each name. The caller must not change it.
var Numbers = sync.OnceValue(func() map[string]int {
	numbers, table := map[string]int{}, amd64
	if runtime.GOARCH == "arm64" {
		table = arm64
	}
	for line := range strings.Lines(table) {
		text, name, _ := strings.Cut(strings.TrimSpace(line), " ")
		if number, err := strconv.Atoi(text); err == nil {
			numbers[name] = number
		}
	}
	return numbers
})
