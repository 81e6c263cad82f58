package drm

import (
	"math"
	"strconv"
	"strings"
)

// A client is one open of a GPU, as the kernel's "DRM client usage stats" describe it: lines of "key: value [unit]".
type client struct {
	slot, id string
	engines  map[string]engine
	memory   int64 // bytes; -1 when unknown
}

// An engine is a group of like units of a GPU, with the work that they have done for a client.
type engine struct {
	busy     uint64 // nanoseconds, or cycles if clock is set
	clock    uint64 // cycles, busy or not
	capacity uint64
}

// memoryKeys are the ways to state a region's memory, the best first.
var memoryKeys = []string{"drm-resident-", "drm-memory-", "drm-total-"}

var units = map[string]uint64{"": 1, "ns": 1, "KiB": 1 << 10, "MiB": 1 << 20}

func parseClient(text string) (c client, ok bool) {
	numbers := map[string]uint64{}
	for line := range strings.Lines(text) {
		key, value, _ := strings.Cut(line, ":")
		switch value = strings.TrimSpace(value); key {
		case "drm-pdev":
			c.slot = value
		case "drm-client-id":
			c.id = value
		default:
			if n, ok := quantity(value); ok {
				numbers[key] = n
			}
		}
	}
	c.engines, c.memory = enginesOf(numbers), memoryOf(numbers)
	return c, c.slot != "" && c.id != ""
}

func quantity(value string) (uint64, bool) {
	digits, unit, _ := strings.Cut(value, " ")
	n, err := strconv.ParseUint(digits, 10, 64)
	scale := units[strings.TrimSpace(unit)]
	return n * scale, err == nil && scale != 0 && n <= math.MaxUint64/scale
}

func enginesOf(numbers map[string]uint64) map[string]engine {
	engines := map[string]engine{}
	for key, n := range numbers {
		var e engine
		name, ok := strings.CutPrefix(key, "drm-total-cycles-")
		if ok {
			e = engine{busy: numbers["drm-cycles-"+name], clock: n}
		} else if name, ok = strings.CutPrefix(key, "drm-engine-"); ok && !strings.HasPrefix(name, "capacity-") && numbers["drm-total-cycles-"+name] == 0 {
			e = engine{busy: n}
		} else {
			continue
		}
		e.capacity = max(1, numbers["drm-engine-capacity-"+name])
		engines[name] = e
	}
	return engines
}

// memoryOf returns a client's memory on the card, or in the host's memory if the GPU has none of its own.
func memoryOf(numbers map[string]uint64) int64 {
	for _, regions := range [][]string{{"vram", "local"}, {"system", "gtt"}} {
		for _, prefix := range memoryKeys {
			sum, found := int64(0), false
			for key, n := range numbers {
				region, ok := strings.CutPrefix(key, prefix)
				if region = strings.TrimRight(region, "0123456789"); ok && (region == regions[0] || region == regions[1]) {
					sum, found = min(sum+int64(min(n, 1<<60)), 1<<60), true
				}
			}
			if found {
				return sum
			}
		}
	}
	return -1
}
