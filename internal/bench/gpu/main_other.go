//go:build !linux

package main

import "log"

func main() { log.Fatal("the GPU comparison needs Linux") }
