package recorder_test

import (
	"bytes"
	"fmt"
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
