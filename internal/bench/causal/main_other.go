//go:build !linux

package main

import "log"

func main() { log.Fatal("the comparison of causal needs Linux") }
