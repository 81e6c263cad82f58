// Package drm reads AMD and Intel GPUs from the files of the kernel's drivers, and answers as the NVML helper does.
package drm

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"xtop/gpu/meters/internal/protocol"
)

// A Machine has the cards below one root. One goroutine uses it at a time.
type Machine struct {
	root  string
	cards []*card
}

// Open finds the cards. root holds sys and proc.
func Open(root string) *Machine {
	m := &Machine{root: root}
	dirs, _ := filepath.Glob(filepath.Join(root, "sys/class/drm/card*"))
	for _, dir := range dirs {
		if c, ok := openCard(dir); ok {
			m.cards = append(m.cards, c)
		}
	}
	slices.SortFunc(m.cards, func(a, b *card) int { return a.Index - b.Index })
	return m
}

// Devices lists the cards.
func (m *Machine) Devices() (devices []protocol.Device) {
	for _, c := range m.cards {
		devices = append(devices, c.Device)
	}
	return devices
}

// A user is a process with the clients that are counted as its own.
type user struct {
	pid     int
	clients []client
	rocm    bool // it computes through /dev/kfd, past the scheduler that counts busy time
}

// Answer describes the cards of a request, and their use by those processes.
func (m *Machine) Answer(request protocol.Request, pids []int, now time.Time) (states []protocol.State) {
	users := m.users(pids)
	for _, c := range m.cards {
		read := slices.Contains(request.Read, c.UUID)
		if !read && !slices.Contains(request.List, c.UUID) {
			continue
		}
		state := protocol.State{UUID: c.UUID, Processes: c.processes(users)}
		if _, err := os.Stat(c.dir); err != nil {
			state.Lost = true
		} else if read {
			state.Values, state.Busy = c.values(now), c.busy(users, now)
		}
		states = append(states, state)
	}
	return states
}

// users gives each client to the first process that has it, since descriptors are duplicated and inherited.
func (m *Machine) users(pids []int) (users []user) {
	seen := map[[2]string]bool{}
	for _, pid := range pids {
		u, dir := user{pid: pid}, filepath.Join(m.root, "proc", strconv.Itoa(pid))
		entries, _ := os.ReadDir(filepath.Join(dir, "fd"))
		for _, entry := range entries {
			link, _ := os.Readlink(filepath.Join(dir, "fd", entry.Name()))
			if u.rocm = u.rocm || link == "/dev/kfd"; !strings.HasPrefix(link, "/dev/dri/") {
				continue
			}
			text, _ := os.ReadFile(filepath.Join(dir, "fdinfo", entry.Name()))
			if c, ok := parseClient(string(text)); ok && !seen[[2]string{c.slot, c.id}] {
				seen[[2]string{c.slot, c.id}] = true
				u.clients = append(u.clients, c)
			}
		}
		users = append(users, u)
	}
	return users
}

func (c *card) clientsOf(u user) []client {
	return slices.DeleteFunc(slices.Clone(u.clients), func(other client) bool { return other.slot != c.slot })
}

func (c *card) processes(users []user) (processes []protocol.Process) {
	for _, u := range users {
		clients, p := c.clientsOf(u), protocol.Process{PID: u.pid, Memory: -1}
		for _, client := range clients {
			if client.memory >= 0 {
				p.Memory = min(max(0, p.Memory)+client.memory, 1<<60)
			}
		}
		if len(clients) > 0 {
			processes = append(processes, p)
		}
	}
	return processes
}

// busy returns each user's share of its busiest engine since the last read, or nil if some user's is unknown.
func (c *card) busy(users []user, now time.Time) map[int]int64 {
	before, elapsed := c.clients, now.Sub(c.read)
	c.clients, c.read = map[string]client{}, now
	busy, known := map[int]int64{}, before != nil && elapsed > 0
	for _, u := range users {
		shares := map[string]float64{}
		for _, client := range c.clientsOf(u) {
			known = known && !u.rocm
			for name, e := range client.engines {
				old, seen := before[client.id].engines[name]
				// A counter may fall back for a while, and is then to be taken as standing still.
				e.busy = max(e.busy, old.busy)
				client.engines[name] = e
				span := float64(elapsed)
				if e.clock != 0 {
					span = float64(e.clock) - float64(old.clock)
				}
				if seen && span > 0 {
					shares[name] += float64(e.busy-old.busy) / span / float64(e.capacity)
				}
			}
			c.clients[client.id] = client
		}
		for _, share := range shares {
			busy[u.pid] = max(busy[u.pid], percent(share))
		}
	}
	if !known {
		return nil
	}
	return busy
}
