//go:build linux || darwin

package meters

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"xtop/gpu/meters/internal/protocol"
)

// queryPatience allows for a driver without persistence mode, which sets up each GPU when it is first opened.
const queryPatience = 10 * time.Second

// Users lists the machine's GPU users by pid. One that cannot be matched to a process of ours is left out.
func Users(ctx context.Context) ([]User, error) {
	h, done, err := openSource(ctx, "/")
	if err != nil {
		return nil, err
	}
	defer done()
	var request protocol.Request
	indexes := map[string]int{}
	for _, d := range h.devices() {
		request.List, indexes[d.UUID] = append(request.List, d.UUID), d.Index
	}
	states, err := h.ask(ctx, queryPatience, request)
	if err != nil {
		return nil, err
	}
	all := owners{ours: h.driver() == ""}
	users := map[int]User{}
	for _, state := range states {
		for _, p := range state.Processes {
			pid, ok := all.findOnMachine(p.PID)
			if !ok {
				continue
			}
			u := users[pid]
			u.PID, u.GPUs = pid, slices.Compact(append(u.GPUs, indexes[state.UUID]))
			if u.Memory += p.Memory; p.Memory < 0 || users[pid].Memory < 0 {
				u.Memory = -1
			}
			users[pid] = u
		}
	}
	return slices.SortedFunc(maps.Values(users), func(a, b User) int { return a.PID - b.PID }), nil
}

// Check describes the GPUs: "driver 580.65.06, 8 x NVIDIA H100 80GB HBM3".
func Check(ctx context.Context) (detail string, err error) {
	h, done, err := openSource(ctx, "/")
	if err != nil {
		return "", err
	}
	defer done()
	counts := map[string]int{}
	for _, d := range h.devices() {
		counts[d.Name]++
	}
	detail = h.name()
	if h.driver() != "" {
		detail = "driver " + h.driver()
	}
	for _, name := range slices.Sorted(maps.Keys(counts)) {
		detail += fmt.Sprintf(", %d x %s", counts[name], name)
	}
	return detail, nil
}
