package publish

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"xtop/recorder"
	"xtop/recorder/query"
)

func TestTheQueueOutlastsAnOutageWithinItsBounds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var up atomic.Bool
		var tries, warnings int
		var got []string
		q := newQueue(func(_ context.Context, body []byte) error {
			if tries++; !up.Load() {
				return passingError{error: errors.New("down")}
			}
			if got = append(got, string(body)); string(body) == "399" {
				return errors.New("bad request")
			}
			return nil
		}, func(string) { warnings++ })
		for i := range 400 {
			q.add(fmt.Append(nil, i))
			time.Sleep(time.Second)
		}
		up.Store(true)
		q.close(t.Context())
		outcomes, _ := q.tally()
		if fmt.Sprint(outcomes) != "map[overflow:39 refused:1 sent:360]" || fmt.Sprint(got[:3]) != "[0 40 41]" {
			t.Errorf("%v, beginning with %v", outcomes, got[:3])
		}
		if failed := tries - len(got); failed < 14 || failed > 34 || warnings != 1 {
			t.Errorf("%d tries and %d warnings in 400 s", failed, warnings)
		}
	})
}

func TestTheQueueHeedsRetryAfterAndGivesUpAtTheEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tries := 0
		q := newQueue(func(context.Context, []byte) error {
			tries++
			return passingError{errors.New("busy"), time.Minute}
		}, func(string) {})
		for range 4 {
			q.add(make([]byte, maxQueuedBytes/2))
			synctest.Wait()
		}
		ctx, cancel := context.WithTimeout(t.Context(), 90*time.Second)
		defer cancel()
		q.close(ctx)
		want := "sent 0 OTLP requests to h; 1 dropped from the full queue; 3 still unsent at the end (busy)"
		if got := (&profiles{queue: q}).summary("h"); got != want || tries != 2 {
			t.Errorf("after %d tries: %s", tries, got)
		}
	})
}

func TestAnswersAreSortedAndNeverRepeated(t *testing.T) {
	const secret = "Bearer hunter2,"
	var answer atomic.Value
	var requests atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if requests.Add(1); r.Header.Get("Authorization") != secret || r.URL.Path != profilesPath {
			t.Errorf("got %s with %v", r.URL, r.Header)
		}
		conn, _, _ := http.NewResponseController(w).Hijack()
		defer conn.Close() //nolint:errcheck // the client reports any trouble
		fmt.Fprint(conn, answer.Load())
	}))
	defer server.Close()
	e, err := ParseEndpoint(server.URL+"/", " authorization = Bearer%20hunter2%2C , x-team=a=b,")
	if err != nil {
		t.Fatal(err)
	}
	cases := map[string]string{
		"HTTP/1.0 200 OK\r\n\r\n\x0a\x00":                            "<nil> false 0s",
		"HTTP/1.0 200 OK\r\n\r\n\x0a\x02\x08\x03":                    "rejects 3 of a request's profiles false 0s",
		"HTTP/1.0 401 " + secret + "\r\n\r\n" + secret:               "401 Unauthorized; check XTOP_OTLP_HEADERS false 0s",
		"HTTP/1.0 429 Slow\r\nRetry-After: 7\r\n\r\n":                "429 Too Many Requests true 7s",
		"HTTP/1.0 503 Down\r\nRetry-After: 999999\r\n\r\n":           "503 Service Unavailable true 5m0s",
		"HTTP/1.0 500 Broken\r\n\r\n":                                "500 Internal Server Error false 0s",
		"HTTP/1.0 307 Moved\r\nLocation: " + server.URL + "\r\n\r\n": "307 Temporary Redirect false 0s",
		secret + "\r\n\r\n":                                          "scheme and port true 0s",
	}
	for text, want := range cases {
		answer.Store(text)
		err := e.post(t.Context(), nil)
		passing, again := errors.AsType[passingError](err)
		if got := fmt.Sprint(err, " ", again, passing.wait); !strings.HasSuffix(got, want) || strings.Contains(got, "hunter2") {
			t.Errorf("%q: got %s, want %s", text, got, want)
		}
	}
	if requests.Load() != int64(len(cases)) {
		t.Errorf("%d requests for %d posts", requests.Load(), len(cases))
	}
}

func FuzzParsers(f *testing.F) {
	f.Add("http://me:hunter2@h", "")
	f.Add("http://h?key=hunter2", "")
	f.Add("http://h", "hunter2")
	f.Add("http://h", "a=hunter2%0d%0aX: y")
	f.Add("http://h", "a=hunter2%")
	f.Fuzz(func(t *testing.T, address, headers string) {
		rejectedProfiles([]byte(headers))
		retryAfter(headers)
		e, err := ParseEndpoint(address, headers)
		if err != nil && strings.Contains(err.Error(), "hunter2") || err == nil && (e.url.User != nil || strings.ContainsAny(fmt.Sprint(e.headers), "\r\n")) {
			t.Errorf("%+v, %v", e, err)
		}
	})
}

func TestMetricsAreOnLoopbackUnlessToldOtherwise(t *testing.T) {
	for text, want := range map[string]string{
		"9464": "127.0.0.1:9466", ":9464": "127.0.0.1:9466", "0": "127.0.0.1:0", "0.0.0.0:80": "0.0.0.0:82", "[::1]:80": "[::1]:82",
		"node7": "", "70000": "", "::1": "", "a:-1": "",
	} {
		if got, _ := ParseAddress(text, 2); got != want {
			t.Errorf("%s gives %q, want %q", text, got, want)
		}
	}
}

func TestWindowsCountEachEventOnce(t *testing.T) {
	const start = recorder.Time(time.Hour)
	w, err := recorder.Create(filepath.Join(t.TempDir(), "a.xtop"), recorder.Options{
		Host: "node", Target: `a"b\`, PID: 7, Start: start, Labels: []string{"slurm.job.id=47", "host=other"},
		Clock: func() recorder.Time { return start.Add(4 * time.Second) },
	})
	if err != nil {
		t.Fatal(err)
	}
	defer w.Close() //nolint:errcheck // a temporary file
	w.Emit(&recorder.GPU{UUID: "GPU-1", Index: 3})
	w.Emit(&recorder.Reading{Metric: recorder.GPUPower, GPU: "GPU-1", Value: 350_500})
	w.Emit(&recorder.Reading{Metric: recorder.JobCPU, Value: 250})
	w.Emit(&recorder.Reading{Metric: recorder.VariableMetric("queue.length", recorder.Signed), PID: 7, Value: -4})
	w.Emit(&recorder.Loss{Probe: "cpu", Count: 5})
	for second := range 3 {
		at := start.Add(time.Duration(second+1) * time.Second)
		w.Emit(&recorder.Sample{Time: at, PID: 7, TID: 7, Period: time.Second / 4})
		w.Emit(&recorder.Launch{Name: "gemm", PID: 7, Entry: at, Exit: at + 1, Start: at + 2, End: at.Add(time.Second/2) + 2, Weight: 1})
		for i := range maxNames + 2 {
			calls := &recorder.Calls{Operation: recorder.Operation{Name: fmt.Sprintf("f%03d", i)}, Time: at, PID: 7}
			calls.Observe(5*time.Millisecond-time.Duration(i), 0)
			w.Emit(calls)
		}
	}
	s, _ := query.Follow(w)
	defer s.Close() //nolint:errcheck // only read
	m, p := newMetrics(), &profiles{queue: newQueue(func(context.Context, []byte) error { return nil }, nil)}
	for _, until := range []time.Duration{-1, 1, 2, 2, 4} {
		m.update(s, start.Add(until*time.Second), nil)
	}
	for line := range strings.Lines(`xtop_samples_total 3
xtop_sampled_cpu_seconds_total 0.75
xtop_gpu_launches_total{kind="kernel",name="gemm"} 3
xtop_gpu_run_seconds_total{kind="kernel",name="gemm"} 1.5
xtop_calls_total{kind="function",name="[others]"} 6
xtop_call_duration_seconds_bucket{kind="function",name="f000",le="0.001"} 0
xtop_call_duration_seconds_bucket{kind="function",name="f000",le="0.01"} 3
xtop_call_duration_seconds_count{kind="function",name="f000"} 3
xtop_gpu_power_watts{gpu="3",uuid="GPU-1"} 350.5
xtop_job_cpu_ratio 2.5
xtop_variable{name="queue.length",pid="7"} -4
xtop_lost_events_total{probe="cpu"} 5
xtop_target_info{host="node",pid="7",slurm_job_id="47",target="a\"b\\"} 1
`) {
		if !strings.Contains(string(*m.text.Load()), "\n"+line) {
			t.Errorf("missing: %s", line)
		}
	}

	p.update(s, start.Add(2*time.Second))
	w.Emit(&recorder.Sample{Time: start + 1000, PID: 7, TID: 7, Period: time.Second})
	_ = s.Refresh()
	p.update(s, start.Add(4*time.Second))
	p.queue.close(t.Context())
	if got, want := p.summary("h"), "sent 2 OTLP requests to h; 1 sample too late to be sent"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
