package query_test

import (
	"bytes"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"xtop/recorder"
	"xtop/recorder/internal/rectest"
	"xtop/recorder/internal/wire"
	"xtop/recorder/query"
)

// A model is a job's events, kept whole so that any query can be answered the plain way.
type model struct {
	samples  []recorder.Sample
	launches []recorder.Launch
}

const modelLength = 12 * time.Minute

var modelGPUs = []string{"GPU-a", "GPU-b"}

// newModel emits enough for several segments and summaries, late and out of order, and calls each after every write.
func newModel(r *rectest.Recording, each func()) *model {
	m, random, module := &model{}, rand.New(rand.NewPCG(1, 2)), rectest.Symbols{}.Module()
	for pid := 10; pid < 13; pid++ {
		r.Emit(&recorder.Process{PID: pid, Rank: pid - 11})
	}
	for i, uuid := range modelGPUs {
		r.Emit(&recorder.GPU{UUID: uuid, Index: i})
	}
	stack := func() (s recorder.Stack) {
		for range 1 + random.IntN(3) {
			s.Frames = append(s.Frames, recorder.Frame{Module: module, Addr: uint64(random.IntN(3)<<8 + random.IntN(2))})
		}
		if random.IntN(20) == 0 {
			s.Cut = recorder.CutStackCopy
		}
		return s
	}
	const step = 10 * time.Second
	for now := step; now <= modelLength; now += step {
		when := func() time.Duration { return max(0, now-1-time.Duration(random.Int64N(int64(step*3/2)))) }
		for range 900 {
			pid := 10 + random.IntN(3)
			s := recorder.Sample{Time: r.At(when().Truncate(time.Microsecond)), PID: pid, TID: pid*10 + random.IntN(2), Period: rectest.Period, Stack: stack()}
			m.samples = append(m.samples, s)
			r.Emit(&s)

			l := randomLaunch(random, r.At(when()))
			l.PID, l.TID, l.GPU, l.Stream = s.PID, s.TID, modelGPUs[s.TID%2], uint32(s.PID)
			if random.IntN(10) == 0 {
				l.Stack, l.StackWeight = stack(), 10
			}
			m.launches = append(m.launches, l)
			r.Emit(&l)
		}
		r.Advance(now)
		each()
	}
	return m
}

func randomLaunch(random *rand.Rand, at recorder.Time) recorder.Launch {
	span := func(scale float64) recorder.Time { return recorder.Time(scale * math.Exp(random.NormFloat64())) }
	work := random.IntN(6)
	l := recorder.Launch{
		Kind: recorder.LaunchKind(work % 5), Name: fmt.Sprint("work", work/5), Seq: random.Uint64(),
		Bytes: random.Uint64N(4096) * 2, InGraph: random.IntN(8) == 0,
		Entry: at, Exit: at + span(4e3), Weight: []float32{1, 1, 2.5}[random.IntN(3)],
	}
	if l.Kind == recorder.LaunchSync || random.IntN(10) == 0 {
		return l
	}
	l.Start = l.Exit + span(3e4) - 5000
	l.End = l.Start + 2*span(1e5)
	switch random.IntN(10) {
	case 0:
		l.Entry, l.Exit = 0, 0
	case 1:
	default:
		l.Ready = l.Start - span(2e4)
	}
	return l
}

func allows(list []int, v int) bool { return len(list) == 0 || slices.Contains(list, v) }

func selects(f query.Filter, at recorder.Time, pid, tid int) bool {
	return at >= f.From && (f.To == 0 || at < f.To) && allows(f.PIDs, pid) && allows(f.TIDs, tid) && allows(f.Ranks, pid-11)
}

func (m *model) paths(f query.Filter) map[string]int64 {
	paths := map[string]int64{}
	for _, s := range m.samples {
		if !selects(f, s.Time, s.PID, s.TID) {
			continue
		}
		var names []string
		if s.Stack.Cut != recorder.Complete {
			names = append(names, "[stack cut: stack copy ran out]")
		}
		for _, frame := range slices.Backward(s.Stack.Frames) {
			names = append(names, frame.Module.Symbols.Function(frame.Addr).Name)
		}
		paths[strings.Join(names, ";")]++
	}
	return paths
}

func (m *model) checkLaunches(t *testing.T, s *query.Session, f query.Filter) {
	t.Helper()
	byRow := map[string][]*recorder.Launch{}
	for i := range m.launches {
		if l := &m.launches[i]; selects(f, l.At(), l.PID, l.TID) && allows(f.GPUs, slices.Index(modelGPUs, l.GPU)) {
			byRow[l.Kind.String()+l.Name] = append(byRow[l.Kind.String()+l.Name], l)
		}
	}
	table := s.Launches(f)
	if len(table.Rows) != len(byRow) {
		t.Fatalf("%d rows, want %d", len(table.Rows), len(byRow))
	}
	for _, row := range table.Rows {
		launches := byRow[row.Kind.String()+row.Name]
		var count, bytes float64
		for _, l := range launches {
			count, bytes = count+float64(l.Weight), bytes+float64(l.Weight)*float64(l.Bytes)
		}
		if row.Count != int64(math.Round(count)) || row.Bytes != int64(bytes) {
			t.Errorf("%v %s: count %d and %d bytes, want %v and %v", row.Kind, row.Name, row.Count, row.Bytes, count, bytes)
		}
		checkDistribution(t, "API", row.API, launches, (*recorder.Launch).Call)
		checkDistribution(t, "wait", row.Wait, launches, (*recorder.Launch).Wait)
		checkDistribution(t, "delay", row.Delay, launches, (*recorder.Launch).Delay)
		checkDistribution(t, "run", row.Run, launches, (*recorder.Launch).Run)
		checkDistribution(t, "behind", row.Behind, launches, func(l *recorder.Launch) (time.Duration, bool) {
			wait, _ := l.Wait()
			delay, known := l.Delay()
			return wait - delay, known
		})
		checkSlowest(t, row, launches)
	}
	if flame := s.Profile(f, query.GPU).Flame(query.FlameOptions{}); flame.Total != int64(table.RunTotal) {
		t.Errorf("the GPU flame graph holds %d ns and the table %d", flame.Total, table.RunTotal)
	}
}

func checkSlowest(t *testing.T, row query.LaunchRow, launches []*recorder.Launch) {
	t.Helper()
	if row.Timed == 0 {
		return
	}
	want := *slices.MaxFunc(launches, func(a, b *recorder.Launch) int { return int((a.End - a.At()) - (b.End - b.At())) })
	want.Stack, want.Weight, want.StackWeight = recorder.Stack{}, 0, 0
	if got := row.Slowest.Launch; fmt.Sprint(got) != fmt.Sprint(want) {
		t.Errorf("slowest is %+v, want %+v", got, want)
	}
}

func checkDistribution(t *testing.T, name string, got query.Distribution, launches []*recorder.Launch, of func(*recorder.Launch) (time.Duration, bool)) {
	t.Helper()
	var records, total, whole float64
	weights := map[time.Duration]float64{}
	for _, l := range launches {
		if d, known := of(l); known {
			weights[d] += float64(l.Weight)
			records, total, whole = records+1, total+math.Round(float64(d)*float64(l.Weight)), whole+float64(l.Weight)
		}
	}
	if got.Records != int64(records) || got.Total != time.Duration(total) {
		t.Errorf("%s: %d records of %v, want %v of %v", name, got.Records, got.Total, records, time.Duration(total))
	}
	sorted := slices.Sorted(maps.Keys(weights))
	for q, value := range map[float64]time.Duration{0.5: got.P50, 0.9: got.P90, 0.99: got.P99, 1: got.Max} {
		left := q * whole
		for _, want := range sorted {
			if left -= weights[want]; left <= 0 {
				if (value - want).Abs() > want/50 {
					t.Errorf("%s: quantile %v is %v, want %v", name, q, value, want)
				}
				break
			}
		}
	}
}

func checkUsage(t *testing.T, s *query.Session, f query.Filter) {
	t.Helper()
	left := s.Profile(f, query.CPU).Samples
	for _, u := range s.Usage(f) {
		f.TIDs, left = []int{u.TID}, left-u.Samples
		if p := s.Profile(f, query.CPU); p.Samples != u.Samples || u.CPUTime != time.Duration(u.Samples)*rectest.Period {
			t.Errorf("usage %+v, but the thread's profile has %d samples", u, p.Samples)
		}
	}
	if left != 0 {
		t.Errorf("%d samples are in no thread", left)
	}
}

func countChunks(t *testing.T, path string) map[wire.Kind]int {
	data, err := os.ReadFile(path)
	must(t, err)
	kinds := map[wire.Kind]int{}
	for len(data) > 0 {
		data = bytes.TrimPrefix(data, wire.AppendPreamble(nil, wire.Version))
		header, err := wire.ParseHeader(data)
		must(t, err)
		kinds[header.Kind]++
		data = data[header.Size+header.Length:]
	}
	return kinds
}

func TestQueriesAgreeWithTheEvents(t *testing.T) {
	r := rectest.New(t, recorder.Options{})
	live := r.Follow()
	m := newModel(r, func() {
		if err := live.Refresh(); err != nil {
			t.Fatal(err)
		}
		live.Profile(query.Filter{From: live.Overview().End.Add(-time.Second)}, query.CPU)
	})
	replay := r.Finish()
	if err := live.Refresh(); err != nil {
		t.Fatal(err)
	}
	if kinds := countChunks(t, r.Path); min(kinds[wire.KindIndex], kinds[wire.KindSampleSummary], kinds[wire.KindLaunchSummary]) < 2 {
		t.Fatalf("the recording has too few indexes or summaries to test them: %v", kinds)
	}
	filters := map[string]query.Filter{
		"all":             {},
		"a moment":        {From: m.samples[5000].Time, To: m.samples[5000].Time.Add(time.Second)},
		"across segments": {From: r.At(4*time.Minute + 7), To: r.At(11 * time.Minute)},
		"a process":       {PIDs: []int{10, 12}},
		"a thread":        {TIDs: []int{111}, To: r.At(7 * time.Minute)},
		"a rank on a GPU": {Ranks: []int{0}, GPUs: []int{1}},
		"nobody":          {PIDs: []int{99}},
	}
	for kind, s := range map[string]*query.Session{"live": live, "replay": replay} {
		if o := s.Overview(); o.Live || o.Truncated || o.Damaged || o.Samples != int64(len(m.samples)) || o.Launches != int64(len(m.launches)) {
			t.Errorf("%s: overview %+v", kind, o)
		}
		for name, f := range filters {
			t.Run(kind+"/"+name, func(t *testing.T) {
				if got, want := rectest.CPUPaths(s, f), m.paths(f); !maps.Equal(got, want) {
					t.Errorf("stacks %v, want %v", got, want)
				}
				m.checkLaunches(t, s, f)
				checkUsage(t, s, f)
			})
		}
	}
}
