//go:build !linux

package main

import "log"

func main() { log.Fatal("the measure of warp timelines needs Linux") }
