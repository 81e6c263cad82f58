package causal

import (
	"strings"
	"testing"
	"time"
)

const socketTable = `  sl  local_address rem_address   st tx_queue rx_queue tr tm->when retrnsmt   uid  timeout inode
   0: 0100007F:18EB 00000000:0000 0A 00000000:00000000 00:00000000 00000000     0        0 11 1 0 100 0 0 10 0
   1: 0100007F:18EB 0100007F:A001 01 00000000:00000000 00:00000000 00000000     0        0 12 1 0 20 4 30 10 -1
   2: 0100007F:A001 0100007F:18EB 01 00000000:00000000 00:00000000 00000000     0        0 13 1 0 20 4 30 10 -1
   3: 0100007F:18EB 0100007F:A002 01 00000000:00000000 00:00000000 00000000     0        0 14 1 0 20 4 30 10 -1
   4: 0100007F:A003 0100007F:1538 01 00000000:00000000 00:00000000 00000000     0        0 15 1 0 20 4 30 10 -1
`

// Of the two clients one is the job's own, and a connection that the job has made is no client's.
func TestOutsideClients(t *testing.T) {
	if n := countOutsiders(parseSockets(socketTable)); n != 1 {
		t.Errorf("%d clients are outside", n)
	}
}

func FuzzSockets(f *testing.F) {
	f.Add(socketTable)
	f.Fuzz(func(t *testing.T, table string) {
		if sockets := parseSockets(table); countOutsiders(sockets) > len(sockets) {
			t.Error("more clients than sockets")
		}
	})
}

func TestABusyMachineIsWarnedOf(t *testing.T) {
	calm, busy := trust{ran: 10 * time.Second, lost: time.Second / 2}, trust{ran: 7 * time.Second, lost: 3 * time.Second}
	if w := busy.warnings(); len(calm.warnings()) > 0 || len(w) != 1 || !strings.Contains(w[0], "too busy to trust the result: others took about 30%") {
		t.Errorf("got %q and %q", calm.warnings(), w)
	}
}
