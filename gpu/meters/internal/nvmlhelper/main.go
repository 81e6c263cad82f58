//go:build linux && cgo

// Command nvmlhelper is the NVML helper as a program of its own, for the static release to embed.
package main

import "xtop/gpu/meters/internal/driver"

func main() { driver.Serve() }
