package recorder_test

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"
	"time"

	"xtop/recorder"
	"xtop/recorder/internal/rectest"
	"xtop/recorder/internal/wire"
	"xtop/recorder/query"
)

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
	const lookalike = "job-20190101T000000Z-000001.xtop"
	others := []string{"job.xtop", "job-rank1-20200101T000000Z-000001.xtop", earlier + ".keep", lookalike}
	for _, name := range append(others, earlier) {
		contents := wire.Magic
		if name == lookalike {
			contents = "the user's notes"
		}
		if err := os.WriteFile(filepath.Join(dir, name), []byte(contents), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	var total int64
	rotated(t, filepath.Join(dir, "job"), time.Hour, maxSize, 100, 4000, func() {
		files, _ := filepath.Glob(filepath.Join(dir, "job-20[2-9]*.xtop"))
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

func TestASeriesPassesOverNamesThatAreTaken(t *testing.T) {
	dir := t.TempDir()
	// Links stand for the files that another recorder makes after this one has listed the directory.
	for i := range 300 {
		at := time.Now().UTC().Add(time.Duration(i) * time.Second).Format("20060102T150405Z")
		if err := os.Symlink("nowhere", filepath.Join(dir, "job-"+at+"-000001.xtop")); err != nil {
			t.Fatal(err)
		}
	}
	rotated(t, filepath.Join(dir, "job"), time.Hour, 1<<20, 1, 0, func() {})
	if files, _ := filepath.Glob(filepath.Join(dir, "job-*-000002.xtop")); len(files) != 1 {
		t.Errorf("wrote %v", files)
	}
}
