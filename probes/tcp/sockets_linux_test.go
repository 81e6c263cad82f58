package tcp

import (
	"maps"
	"strings"
	"testing"
)

const table = `  sl  local_address rem_address   st tx_queue rx_queue tr tm->when retrnsmt   uid  timeout inode
   0: 0100007F:18EB 00000000:0000 0A 00000000:00000000 00:00000000 00000000     0        0 4711 1 0 100 0 0 10 0
   1: 0100007F:18EB 0100007F:A000 01 00000000:00000000 00:00000000 00000000     0        0 4712 1 0 20 4 30 10 -1
`

func TestParseListeners(t *testing.T) {
	ports := map[uint64]uint16{}
	if parseListeners(strings.NewReader(table), ports); !maps.Equal(ports, map[uint64]uint16{4711: 6379}) {
		t.Error(ports)
	}
}

func FuzzParseListeners(f *testing.F) {
	f.Add(table)
	f.Fuzz(func(t *testing.T, text string) {
		ports := map[uint64]uint16{}
		if parseListeners(strings.NewReader(text), ports); len(ports) > strings.Count(text, "0A") {
			t.Errorf("%v from %q", ports, text)
		}
	})
}
