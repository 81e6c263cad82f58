package causal

import (
	"bufio"
	"fmt"
	"math"
	"os"
	"slices"
	"strings"
	"time"

	"xtop/causal/internal/ledger"
	"xtop/internal/fault"
)

// trust gathers the reasons to doubt a study's result.
type trust struct {
	machine machineTimes // at the last update
	// Since the first update: the job's time on cores, and what it lost to the rest of the machine.
	ran, lost time.Duration

	updates    int
	clients    int  // connections from outside the job
	outsiders  bool // most waits for input end from outside
	isGo       bool
	unfollowed error
	fellBack   error
}

// tooBusy is the share of its time that a job can lose to others before errors of some points are likely.
const tooBusy = 0.1

type machineTimes struct{ busy, stolen time.Duration }

func readMachineTimes() (t machineTimes) {
	const tick = 10 * time.Millisecond
	var user, nice, system, idle, wait, hard, soft, stolen time.Duration
	file, err := os.Open("/proc/stat")
	if err != nil {
		return t
	}
	defer file.Close()
	_, _ = fmt.Fscanf(bufio.NewReader(file), "cpu %d %d %d %d %d %d %d %d", &user, &nice, &system, &idle, &wait, &hard, &soft, &stolen) // zeros will do
	return machineTimes{(user + nice + system) * tick, stolen * tick}
}

func (t *trust) update(m *members, books *ledger.Ledger) {
	now := readMachineTimes()
	var ran, waited time.Duration
	for _, thread := range m.threads {
		ran, waited = ran+thread.justRan, waited+thread.justWait
	}
	// A wait for a core that the job itself holds is part of the job.
	if busy := now.busy - t.machine.busy; t.updates > 0 && busy > 0 {
		t.ran += ran
		t.lost += min(waited, max(0, busy-ran)) + time.Duration(float64(now.stolen-t.machine.stolen)*min(1, float64(ran)/float64(busy)))
	}
	const countEvery = 10
	if t.updates%countEvery == 1 {
		t.clients = outsideClients(m)
	}
	t.machine, t.unfollowed = now, books.Unfollowed()
	t.updates++
}

func (t *trust) survey(v survey) {
	inside, outside := v.WokenInside-v.since.WokenInside, v.WokenOutside-v.since.WokenOutside
	t.outsiders = outside > inside && 4*outside > v.visits()
}

func (t *trust) warnings() (warnings []string) {
	if t.fellBack != nil {
		cause, _ := fault.Split(t.fellBack)
		warnings = append(warnings, "the portable back end is used in place of sched-ext: "+cause)
	}
	const remedy = ", so they are not delayed and gains can be far off. Start them with the server under one command, or in its cgroup"
	if t.clients > 0 {
		warnings = append(warnings, "clients are outside the target"+remedy)
	} else if t.outsiders {
		warnings = append(warnings, "its input comes from clients outside the target"+remedy)
	}
	if share := float64(t.lost) / float64(max(t.ran+t.lost, time.Second)); share > tooBusy {
		warnings = append(warnings, fmt.Sprintf("the machine is too busy to trust the result: others took about %.0f0%% of the job's time", math.Round(10*share)))
	}
	if t.isGo {
		warnings = append(warnings, "Go moves goroutines between threads and waits without system calls, so its regions are only roughly timed")
	}
	if t.unfollowed != nil {
		warnings = append(warnings, t.unfollowed.Error()+"; it is not delayed")
	}
	return warnings
}

// outsideClients counts the TCP connections to the job's ports whose other end is not the job's.
func outsideClients(m *members) int {
	own, tables := map[string]bool{}, map[string]*member{}
	for _, p := range m.processes {
		for _, link := range p.descriptors {
			if inode, ok := strings.CutPrefix(link, "socket:["); ok {
				namespace, _ := os.Readlink(p.Path("ns/net"))
				own[strings.TrimSuffix(inode, "]")], tables[namespace] = true, p
			}
		}
	}
	var sockets []socket
	for _, p := range tables {
		for _, name := range []string{"net/tcp", "net/tcp6"} {
			text, _ := os.ReadFile(p.Path(name))
			sockets = append(sockets, slices.DeleteFunc(parseSockets(string(text)), func(s socket) bool { return !own[s.inode] })...)
		}
	}
	return countOutsiders(sockets)
}

// A socket is a line of /proc/net/tcp. Ports alone tell its ends, since one may be IPv4 and the other its IPv6 form.
type socket struct {
	local, remote, inode string
	listens              bool
}

func parseSockets(table string) (sockets []socket) {
	const established, listening = "01", "0A"
	for line := range strings.Lines(table) {
		if f := strings.Fields(line); len(f) > 9 && (f[3] == established || f[3] == listening) {
			_, local, _ := strings.Cut(f[1], ":")
			_, remote, _ := strings.Cut(f[2], ":")
			sockets = append(sockets, socket{local, remote, f[9], f[3] == listening})
		}
	}
	return sockets
}

func countOutsiders(own []socket) (n int) {
	served, ends := map[string]bool{}, map[[2]string]bool{}
	for _, s := range own {
		served[s.local], ends[[2]string{s.local, s.remote}] = served[s.local] || s.listens, true
	}
	for _, s := range own {
		if !s.listens && served[s.local] && !ends[[2]string{s.remote, s.local}] {
			n++
		}
	}
	return n
}
