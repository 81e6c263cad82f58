//go:build !linux

package main

import "log"

func main() { log.Fatal("watchpoints and memory heat need Linux") }
