//go:build darwin || freebsd

package cpu

import "xtop/probes/cpu/internal/stop"

const sourceNames = "stop"

var sources = []way{{Stop, stop.Open, stop.Check}}
