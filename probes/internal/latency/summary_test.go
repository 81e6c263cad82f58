package latency

import (
	"fmt"
	"testing"
	"time"
	"unsafe"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/btf"

	"xtop/internal/testenv"
	"xtop/recorder"
)

func newSummary() (*Summary, *testenv.Events) {
	events := new(testenv.Events)
	return &Summary{Sink: events, Describe: func(_ uint16, _ uint32, object string) recorder.Operation {
		return recorder.Operation{Name: "read", Detail: object}
	}}, events
}

func TestManyFilesAndProcessesKeepTheirTotalInFewRows(t *testing.T) {
	s, events := newSummary()
	const intervals, files = 20, 1000
	for i := range intervals {
		s.Add(Key{PID: 1}, "/log", Cell{Count: 1, Total: time.Second})
		s.Add(Key{PID: 1}, "/dev/nvidia0", Cell{Count: 1})
		for j := range files {
			s.Add(Key{PID: uint32(2 + j)}, fmt.Sprintf("/data/%d-%d.jpg", i, j), Cell{Count: 1, Total: time.Millisecond})
		}
		s.AddCase(Key{}, fmt.Sprintf("/data/%d-7.jpg", i), recorder.SlowCall{})
		s.Flush(recorder.Time(i+1), 1)
	}
	counts, rows := map[string]int64{}, testenv.EventsOf[*recorder.Calls](events)
	for _, c := range rows {
		counts[c.Detail] += c.Count
	}
	if len(counts) != 3 || counts["/log"] != intervals || counts["/dev/nvidia0"] != intervals || counts["/data/*"] != intervals*files {
		t.Errorf("the counts are %v", counts)
	}
	if len(rows) > intervals*(maxRows+3) {
		t.Errorf("%d rows in %d intervals", len(rows), intervals)
	}
	if c := testenv.EventsOf[*recorder.SlowCall](events)[0]; c.Detail != "/data/*" || c.Note != "/data/0-7.jpg" {
		t.Errorf("the slow case is %+v, and should name its file", c)
	}
}

func TestAFolderHasRowsForOnlySoManyFiles(t *testing.T) {
	s, events := newSummary()
	for i := range 3 * filesPerFolder {
		s.Add(Key{}, fmt.Sprintf("/shards/%d", i), Cell{Count: 1, Total: time.Second})
		s.Flush(recorder.Time(i+1), 1)
	}
	details := map[string]bool{}
	for _, c := range testenv.EventsOf[*recorder.Calls](events) {
		details[c.Detail] = true
	}
	if len(details) != filesPerFolder+1 || !details["/shards/*"] {
		t.Errorf("the details are %v", details)
	}
}

func TestAWindowIsScaledAndItsBucketsAreNot(t *testing.T) {
	s, events := newSummary()
	s.Add(Key{Bucket: 3}, "", Cell{Count: 2, Total: 6, Bytes: 10})
	s.Add(Key{Bucket: 5, Errno: 11}, "", Cell{Count: 1, Total: 5})
	s.Add(Key{Bucket: Untimed}, "", Cell{Count: 1})
	s.Add(Key{PID: 1, Whole: 1}, "", Cell{Count: 1})
	s.Flush(1, 10)
	rows := testenv.EventsOf[*recorder.Calls](events)
	if c := rows[1]; c.Estimated || c.Count != 1 {
		t.Errorf("a call from before the windows became %+v", c)
	}
	c := rows[0]
	if got := fmt.Sprint(c.Estimated, c.Count, c.Bytes, c.Total, c.Errors, c.Buckets); got != "true 40 100 110ns [{11 10}] [0 0 0 2 0 1]" {
		t.Error(got)
	}
}

func TestAWindowOnlySharesOutTheKernelsCount(t *testing.T) {
	s, events := newSummary()
	s.Add(Key{PID: 1, Bucket: 1}, "/a", Cell{Count: 1, Total: 10})
	s.Add(Key{PID: 1, Bucket: 2}, "/b", Cell{Count: 2, Total: 10})
	s.Add(Key{PID: 3, Op: 2, Bucket: Untimed}, "", Cell{Count: 1})
	s.match(map[counter]int64{{1, 0}: 100, {2, 0}: 7}, s.sampled(2))
	s.Flush(1, 50)
	got := ""
	for _, c := range testenv.EventsOf[*recorder.Calls](events) {
		got += fmt.Sprintln(c.PID, c.Detail, c.Count, c.Total, c.Buckets, c.Estimated)
	}
	if got != "1 /a 33 330ns [0 1] true\n1 /b 67 335ns [0 0 2] true\n2  7 0s [] true\n3  50 0s [] true\n" {
		t.Error(got)
	}
}

func TestStacksAddUpToTheCount(t *testing.T) {
	for _, c := range []struct {
		weights     []int64
		seen, count int64
		want        string
	}{
		{[]int64{1, 1, 129, 257}, 1000, 1000, "[1 1 333 665]"},
		{[]int64{1, 1, 129, 257}, 1000, 3000, "[3 3 999 1995]"},
		{[]int64{1, 1, 1}, 3, 10, "[3 4 3]"},
		{[]int64{1, 64}, 2, 2, "[1 1]"},
		{nil, 0, 9, "[9]"},
		{nil, 0, 0, "[]"},
	} {
		var picks []recorder.Amount
		for _, w := range c.weights {
			picks = append(picks, recorder.Amount{Value: w})
		}
		var got []int64
		for _, a := range matchAmounts(picks, map[counter]int64{{1, 0}: c.count}, c.seen, 1, recorder.AmountFaults) {
			got = append(got, a.Value)
		}
		if fmt.Sprint(got) != c.want {
			t.Errorf("%+v: %v", c, got)
		}
	}
}

// cost is the probe's, in cores, while it runs.
func simulate(budget float64, cost func(at time.Duration) float64) (spent, open float64) {
	const length, step = 5 * time.Minute, 40 * time.Millisecond
	p := NewPacer(budget, false)
	p.SetLoad(1)
	for at := time.Duration(0); at < length; {
		duty, span := p.Duty(), 730*time.Millisecond
		window, margin := time.Duration(duty*float64(span)), windowMargin
		if duty == 1 {
			span, window, margin = step, step, 1
		}
		used := cost(at) * float64(window)
		p.Observe(span, window, time.Duration(used))
		at, spent, open = at+span, spent+used*margin/float64(length), open+float64(window)/float64(length)
	}
	return spent, open
}

func TestPacerKeepsToTheBudget(t *testing.T) {
	const budget = 0.005
	for name, cost := range map[string]func(time.Duration) float64{
		"steady": func(time.Duration) float64 { return 0.06 },
		"storm":  func(time.Duration) float64 { return 0.6 },
		"bursts": func(at time.Duration) float64 {
			return 0.3 * float64(1-min(at%(2*time.Second)/(200*time.Millisecond), 1))
		},
	} {
		if spent, _ := simulate(budget, cost); spent > budget*1.05 || spent < budget/4 {
			t.Errorf("%s: spent %.4f of a budget of %v", name, spent, budget)
		}
	}
	if _, open := simulate(budget, func(time.Duration) float64 { return budget / 2 }); open < 0.999 {
		t.Errorf("a probe within its budget ran %.3f of the time", open)
	}
	if _, open := simulate(0, func(time.Duration) float64 { return 1 }); open < 0.999 {
		t.Errorf("a probe without a budget ran %.3f of the time", open)
	}
}

func endpoint(address string, words ...uint16) string {
	data := append([]byte(address), make([]byte, 16-len(address))...)
	for _, w := range words {
		data = append(data, byte(w), byte(w>>8))
	}
	return string(data)
}

var nameCases = []struct {
	form       uint16
	data, want string
}{
	{formPath, "", "/"},
	{formPath, "b.txt\x00a\x00", "/a/b.txt"},
	{formCutPath, "c\x00b\x00", "…/b/c"},
	{formText, "[eventfd]\x00old", "[eventfd]"},
	{formUnix, "\x00\x00", "unix"},
	{formUnix, "\x00bus\x00", "unix @bus"},
	{formInet, endpoint("\x0a\x00\x00\x05", familyInet, 6, 443, 0), "tcp 10.0.0.5:443"},
	{formInet, endpoint("\xfd\x00", familyInet6, 17, 53, 0), "udp [fd00::]:53"},
	{formInet, endpoint("", familyInet6, 6, 80, 1), "tcp clients of :80"},
	{formInet, endpoint("", familyInet, 17, 0, 0), "udp"},
	{formInet, endpoint("", familyNetlink, 6, 0, 0), "netlink"},
}

func TestParseName(t *testing.T) {
	for _, c := range nameCases {
		if got := parseName(c.form, []byte(c.data)); got != c.want {
			t.Errorf("%q is %q, want %q", c.data, got, c.want)
		}
	}
}

func FuzzParseName(f *testing.F) {
	for _, c := range nameCases {
		f.Add(c.form, []byte(c.data))
	}
	f.Fuzz(func(t *testing.T, form uint16, data []byte) {
		if name := parseName(form, data); len(name) > len(data)+64 {
			t.Errorf("%q became %q", data, name)
		}
	})
}

func TestSharedStructuresAgree(t *testing.T) {
	spec, err := ebpf.LoadCollectionSpec("../../syscalls/syscalls.bpf.o")
	if err != nil {
		t.Fatal(err)
	}
	for name, size := range map[string]uintptr{"key": unsafe.Sizeof(Key{}), "cell": unsafe.Sizeof(Cell{})} {
		var c *btf.Struct
		if err := spec.Types.TypeByName(name, &c); err != nil || uintptr(c.Size) != size {
			t.Errorf("%s has %d bytes in Go, and in C is %v (%v)", name, size, c, err)
		}
	}
	if got, want := spec.Maps[".data.control"].ValueSize, unsafe.Sizeof(control{}); uintptr(got) != want {
		t.Errorf("control has %d bytes in C and %d in Go", got, want)
	}
}
