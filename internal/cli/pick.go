//go:build unix

package cli

import (
	"context"
	"os/user"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"xtop/gpu/meters"
	"xtop/internal/session"
	"xtop/ui"
)

// gpuUsersEvery spaces the questions to the driver, each of which starts a helper.
const gpuUsersEvery = 3 * time.Second

// pick asks the user for a process.
func pick(ctx context.Context, screen screenFlags) (pid int, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	c := &candidates{userNames: map[int]string{}}
	go c.watchGPUs(ctx)
	check := func(pid int) error { return aimAtProcess(&session.Config{}, strconv.Itoa(pid)) }
	return ui.Pick(ctx, ui.PickConfig{List: c.list, Check: check, Theme: screen.theme, Color: screen.color, ASCII: screen.ascii})
}

// candidates lists processes for the picker, which never waits for the GPU driver.
type candidates struct {
	gpuUsers  atomic.Pointer[[]meters.User]
	userNames map[int]string
	// The CPU time of each process at the last listing.
	cpu      map[int]time.Duration
	listedAt time.Time
}

func (c *candidates) watchGPUs(ctx context.Context) {
	for {
		users, err := meters.Users(ctx)
		if err != nil {
			return // the list is then of a machine without GPUs; doctor says why
		}
		c.gpuUsers.Store(&users)
		select {
		case <-ctx.Done():
			return
		case <-time.After(gpuUsersEvery):
		}
	}
}

func (c *candidates) list() []ui.Candidate {
	onGPU := map[int]meters.User{}
	if users := c.gpuUsers.Load(); users != nil {
		for _, u := range *users {
			onGPU[u.PID] = u
		}
	}
	before, elapsed := c.cpu, time.Since(c.listedAt)
	c.cpu, c.listedAt = map[int]time.Duration{}, time.Now()

	var list []ui.Candidate
	for _, info := range listProcesses() {
		stat, err := info.process.Totals()
		if err != nil {
			continue
		}
		candidate := ui.Candidate{
			PID: info.PID, Name: displayName(info.Name, info.Command), Command: strings.Join(info.Command, " "),
			User: c.userName(info.UID), CPU: -1, RSS: stat.RSS, GPUMemory: -1,
		}
		c.cpu[info.PID] = stat.CPU
		if used, ok := before[info.PID]; ok && stat.CPU >= used {
			candidate.CPU = 100 * float64(stat.CPU-used) / float64(elapsed)
		}
		if u, ok := onGPU[info.PID]; ok {
			candidate.GPUs, candidate.GPUMemory = u.GPUs, u.Memory
		}
		list = append(list, candidate)
	}
	return list
}

func (c *candidates) userName(uid int) string {
	if _, ok := c.userNames[uid]; !ok {
		c.userNames[uid] = strconv.Itoa(uid)
		if u, err := user.LookupId(c.userNames[uid]); err == nil {
			c.userNames[uid] = u.Username
		}
	}
	return c.userNames[uid]
}
