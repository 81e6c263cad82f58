package requests

import (
	"testing"

	"xtop/probes/internal/hooked"
	"xtop/probes/requests/internal/httpspan"
	"xtop/recorder"
)

const (
	request  = "GET / HTTP/1.1\r\n\r\n"
	response = "HTTP/1.1 204 None\r\n\r\n"
)

func record(id uint64, offset int, traits uint64, data string) []byte {
	return append(hooked.Encode([]uint64{id, 7<<32 | 8, 100, 100, uint64(offset), 0, traits}), data...)
}

func takeAll(records ...[]byte) (cs *connections, spans int) {
	cs = &connections{
		parser: httpspan.Parser{Emit: func(*recorder.Span) { spans++ }},
		locate: func(thread) (int, int) { return 7, 8 }, open: map[uint64]*connection{},
	}
	for _, r := range records {
		cs.take(r)
	}
	return cs, spans
}

func TestALostRecordMakesNoFalseSpan(t *testing.T) {
	cs, spans := takeAll(
		// The first response and the second request are lost, so the two that are left must not be paired.
		record(1, 0, reads, request), record(1, len(response), writes, response),
		record(1, 2*len(request), reads, request), record(1, 2*len(response), writes, response),
		// The last record before the close is lost.
		record(2, 0, reads, request), record(2, len(request)+len(response), closes, ""),
		record(3, 0, reads, "not HTTP"), record(3, 8, closes, ""),
		[]byte("short"),
	)
	if spans != 1 || cs.parser.Abandoned != 2 || cs.unread != 1 || cs.malformed != 1 || len(cs.open) != 1 {
		t.Errorf("%d spans from %+v", spans, cs)
	}
}

func TestConnectionsAreBounded(t *testing.T) {
	var records [][]byte
	for id := range uint64(maxConnections + 5) {
		records = append(records, record(id, 0, reads, request))
	}
	if cs, _ := takeAll(records...); len(cs.open) != maxConnections || cs.parser.Abandoned != 5 {
		t.Errorf("%d are open and %d abandoned", len(cs.open), cs.parser.Abandoned)
	}
}

func FuzzRecords(f *testing.F) {
	f.Add(record(1, 0, reads, request), record(1, 0, writes, response), record(1, 0, closes, ""))
	f.Fuzz(func(t *testing.T, a, b, c []byte) {
		if cs, _ := takeAll(a, b, c); len(cs.open)+int(cs.malformed) > 3 {
			t.Errorf("three records gave %+v", cs)
		}
	})
}
