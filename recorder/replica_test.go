package recorder_test

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"xtop/recorder"
	"xtop/recorder/internal/rectest"
	"xtop/recorder/query"
)

// segmented returns a recording of three segments, with 1, 2 and 4 samples, and where the later two begin.
func segmented(tb testing.TB) (data []byte, second, third int) {
	r := rectest.New(tb, recorder.Options{Labels: []string{"job=7"}})
	for i := range 3 {
		for range 1 << i {
			r.Sample(time.Duration(i)*time.Second+time.Millisecond, "main;work")
		}
		r.Advance(time.Duration(i+1) * time.Second)
		if i < 2 && r.BeginSegment() != nil {
			tb.Fatal(r.Err())
		}
	}
	r.Finish()
	data, _ = os.ReadFile(r.Path)
	return data, 1 + bytes.Index(data[1:], data[:8]), bytes.LastIndex(data, data[:8])
}

func newReplica(tb testing.TB) (*recorder.Replica, string) {
	f, err := os.Create(filepath.Join(tb.TempDir(), "replica.xtop"))
	if err != nil {
		tb.Fatal(err)
	}
	r := recorder.NewReplica(f, recorder.Options{})
	tb.Cleanup(func() { _ = r.Close() })
	return r, f.Name()
}

func feed(t *testing.T, r *recorder.Replica, data []byte, size int) {
	t.Helper()
	for piece := range slices.Chunk(data, size) {
		if _, err := r.Write(piece); err != nil {
			t.Fatal(err)
		}
	}
}

func TestAReplicaIsTheSameBytesHoweverTheyCome(t *testing.T) {
	data, _, _ := segmented(t)
	for _, size := range []int{1, 7, len(data)} {
		r, path := newReplica(t)
		feed(t, r, data, size)
		if got, _ := os.ReadFile(path); r.Close() != nil || !bytes.Equal(got, data) {
			t.Errorf("in pieces of %d: %d bytes of %d, %v", size, len(got), len(data), r.Close())
		}
	}
}

func TestAReplicaIsFollowedSavedAndMirrored(t *testing.T) {
	data, second, third := segmented(t)
	r, path := newReplica(t)
	live, err := query.Follow(r)
	if err != nil {
		t.Fatal(err)
	}
	defer live.Close() //nolint:errcheck // only read
	saved, mirror := path+".saved", path+".mirror"
	feed(t, r, data[:second-3], 5)
	if err := r.Mirror(mirror); err != nil {
		t.Fatal(err)
	}
	feed(t, r, data[second-3:third+3], 5)
	if err := live.Refresh(); err != nil || live.Overview().Samples != 3 || !live.Overview().Live || live.Overview().Mirror != mirror {
		t.Errorf("live: %+v, %v", live.Overview(), err)
	}
	if r.SaveAs(saved) != nil || r.Close() != nil {
		t.Fatal("cannot save or close")
	}
	for file, want := range map[string]string{saved: "3 false", mirror: "2 false", path: "3 true"} {
		o := rectest.Open(t, file).Overview()
		if got := fmt.Sprint(o.Samples, o.Truncated); got != want || o.Damaged || !slices.Equal(o.Labels, []string{"job=7"}) {
			t.Errorf("%s: samples and truncation are %s, want %s; %+v", filepath.Base(file), got, want, o)
		}
	}
}

func TestAReplicaGoesOnAfterAGap(t *testing.T) {
	data, second, third := segmented(t)
	r, path := newReplica(t)
	feed(t, r, data[:second+20], 100)
	r.Skip()
	feed(t, r, data[third:], 100)
	if o := rectest.Open(t, path).Overview(); o.Samples != 5 || o.Damaged || o.Truncated {
		t.Errorf("%+v", o)
	}
}

func TestAReplicaRefusesWhatNoWriterMakes(t *testing.T) {
	data, _, third := segmented(t)
	flipped := slices.Clone(data)
	flipped[third+30] ^= 1
	for want, stream := range map[string][]byte{
		"damaged":     flipped,
		"its end":     slices.Concat(data, data),
		"of format 2": bytes.Replace(data, []byte("\x01\x00\xfe\xff"), []byte("\x02\x00\xfd\xff"), 1),
	} {
		r, _ := newReplica(t)
		if _, err := r.Write(stream); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func FuzzReplica(f *testing.F) {
	data, second, _ := segmented(f)
	f.Add(data, second, int64(0))
	f.Fuzz(func(t *testing.T, stream []byte, skipAt int, now int64) {
		r, _ := newReplica(t)
		live, _ := query.Follow(r)
		defer live.Close() //nolint:errcheck // only read
		skipAt = min(max(0, skipAt), len(stream))
		_, _ = r.Write(stream[:skipAt])
		r.Skip()
		_, _ = r.Write(stream[skipAt:])
		r.Advance(recorder.Time(now))
		if _ = live.Refresh(); r.Size() > int64(len(stream)) {
			t.Errorf("%d bytes became %d", len(stream), r.Size())
		}
		live.Profile(query.Filter{}, query.CPU)
	})
}

// rotated records a sample and a reading each second, with a name of that many random bytes.
func rotated(t *testing.T, stem string, every time.Duration, maxSize int64, seconds, nameSize int, check func()) {
	r := rectest.New(t, recorder.Options{
		Copy: recorder.NewSeries(stem, every, maxSize), Segments: recorder.SeriesSegments(every, maxSize),
	})
	random := rand.New(rand.NewPCG(1, 2))
	for i := range seconds {
		name := "f"
		for len(name) < nameSize {
			name += fmt.Sprintf("%x", random.Uint64())
		}
		at := time.Duration(i+1) * time.Second
		r.Sample(at, name)
		r.Emit(&recorder.Reading{Time: r.At(at), Metric: recorder.JobRSS, Value: 100})
		r.Advance(at)
		check()
	}
	r.Finish()
}

func TestASeriesTurnsOnTimeAndMergesWhole(t *testing.T) {
	dir := t.TempDir()
	rotated(t, filepath.Join(dir, "job"), 4*time.Second, 1<<20, 18, 0, func() {})
	files, _ := filepath.Glob(filepath.Join(dir, "job-*.xtop"))
	if len(files) != 5 {
		t.Fatalf("18 s in files of 4 s: %v", files)
	}
	for i, file := range files {
		if o := rectest.Open(t, file).Overview(); o.Truncated || o.Damaged || o.Trimmed != (i > 0) || o.Samples == 0 {
			t.Errorf("file %d: %+v", i, o)
		}
	}
	all := rectest.Open(t, files...)
	rss, _ := all.Latest(recorder.JobRSS, "", 0, query.Filter{})
	if o := all.Overview(); o.Samples != 18 || len(o.Gaps()) > 0 || rss != 100 {
		t.Errorf("together: %d samples, a meter of %d, %q", o.Samples, rss, o.Gaps())
	}
}

func TestASeriesKeepsUnderItsSizeAndToItsOwnFiles(t *testing.T) {
	const maxSize = 64 << 10
	dir := t.TempDir()
	const earlier = "job-20200101T000000Z-000001.xtop"
	others := []string{"job.xtop", "job-rank1-20200101T000000Z-000001.xtop", earlier + ".keep"}
	for _, name := range append(others, earlier) {
		if err := os.WriteFile(filepath.Join(dir, name), make([]byte, 100), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	var total int64
	rotated(t, filepath.Join(dir, "job"), time.Hour, maxSize, 100, 4000, func() {
		files, _ := filepath.Glob(filepath.Join(dir, "job-2*.xtop"))
		total = 0
		for _, file := range files {
			if info, err := os.Stat(file); err == nil {
				total += info.Size()
			}
		}
		if total > maxSize {
			t.Fatalf("%d bytes in %d files", total, len(files))
		}
	})
	if _, err := os.Stat(filepath.Join(dir, earlier)); err == nil || total < maxSize/2 {
		t.Errorf("%d bytes are kept; the earlier run's file: %v", total, err)
	}
	for _, name := range others {
		if _, err := os.Stat(filepath.Join(dir, name)); err != nil {
			t.Error(err)
		}
	}
}
