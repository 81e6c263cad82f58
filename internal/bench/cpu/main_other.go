//go:build !linux

package main

import "log"

func main() { log.Fatal("the CPU comparison needs Linux") }
