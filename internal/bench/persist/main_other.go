//go:build !linux

package main

import "log"

func main() { log.Fatal("maps are kept on Linux only") }
