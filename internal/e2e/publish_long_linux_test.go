//go:build long

package e2e

import (
	"bytes"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os/exec"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"xtop/internal/testenv"
)

var client = &http.Client{Timeout: time.Minute}

// A receiver is OpenTelemetry's, as .ci/otlp-receiver runs it.
type receiver struct {
	shell
	url     *url.URL
	program *testenv.Program
}

type received struct {
	Resource       map[string]any
	Type           string
	Time, Duration int64
	Stacks         map[string]int
}

func (s shell) startReceiver() receiver {
	address := s.freeAddress()
	return receiver{s, &url.URL{Scheme: "http", Host: address}, testenv.Start(s, exec.Command(testenv.Tool(s, "otlp-receiver"), address))}
}

func (r receiver) next() (p received) {
	r.Helper()
	r.decode(r.program.Line(r), &p)
	return p
}

func total(stacks map[string]int) (n int) {
	for _, weight := range stacks {
		n += weight
	}
	return n
}

func TestLongOTLPExportIsReadByTheReceiver(t *testing.T) {
	s := newShell(t)
	r, recording := s.startReceiver(), testenv.Path(t, "testdata/recordings/h200-pytorch-train.xtop")
	send := func(weight string) received {
		body := s.ok("export", recording, "--format", "otlp", "--weight", weight)
		response, err := client.Post(r.url.String()+"/v1development/profiles", "application/x-protobuf", strings.NewReader(body))
		if err != nil || response.Body.Close() != nil || response.StatusCode != http.StatusOK {
			t.Fatalf("%+v, %v", response, err)
		}
		return r.next()
	}
	var summary struct {
		Samples int
		GPU     int `json:"gpu_ns"`
	}
	s.decode(s.ok("report", recording, "--view", "summary", "--json"), &summary)
	cpu, gpu := send("cpu"), send("gpu")
	if total(cpu.Stacks) != summary.Samples || total(gpu.Stacks) != summary.GPU || summary.GPU == 0 {
		t.Errorf("got %d %s and %d %s, want %+v", total(cpu.Stacks), cpu.Type, total(gpu.Stacks), gpu.Type, summary)
	}
}

func TestLongProfilesArePushedThroughAnOutage(t *testing.T) {
	s := newShell(t)
	r := s.startReceiver()
	var requests atomic.Int64
	proxy := httputil.NewSingleHostReverseProxy(r.url)
	gate := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if requests.Add(1) <= 2 || request.Header.Get("Authorization") != "Bearer hunter2" {
			http.Error(w, request.Header.Get("Authorization"), http.StatusServiceUnavailable)
			return
		}
		proxy.ServeHTTP(w, request)
	}))
	defer gate.Close()

	cmd := s.command("record", "--probes", "cpu", "-o", "runs/", "--rotate", "2s", "--otlp", gate.URL, "--otlp-interval", "1s",
		"--label", "team=vision", "--", "sh", "-c", `env >env; echo $$ >pid; exec "$0"`, s.toy())
	cmd.Env = append(cmd.Env, "XTOP_OTLP_HEADERS=Authorization=Bearer%20hunter2")
	run := s.start(cmd)
	pid := s.awaitLine("pid")
	s.killLater(pid)
	p := r.next()
	toy, _ := strconv.Atoi(pid)
	_ = syscall.Kill(toy, syscall.SIGTERM)
	said := s.expect(run, 128+int(syscall.SIGTERM)).stderr.String()
	s.contains(said, "503 Service Unavailable", "OTLP requests to 127.0.0.1", "xtop replay runs")

	var late int
	if _, after, found := strings.Cut(said, "; "); found {
		_, _ = fmt.Sscanf(after, "%d sample", &late) // on a machine that starves xtop for seconds
	}
	stacks := maps.Clone(p.Stacks)
	for range requests.Load() - 3 {
		next := r.next()
		if next.Time < p.Time+p.Duration || next.Resource["team"] != "vision" {
			t.Errorf("after %d+%d comes %d, of %v", p.Time, p.Duration, next.Time, next.Resource)
		}
		for stack, n := range next.Stacks {
			stacks[stack] += n
		}
		p = next
	}
	sum := s.summary("runs")
	if total(stacks)+late != sum.Samples || sum.Truncated || len(s.files("runs/*")) < 2 {
		t.Errorf("%d samples arrived, of %+v in %v\n%s", total(stacks), sum, s.files("runs/*"), said)
	}
	s.contains(fmt.Sprint(stacks), "root_loop;step;w60;spin:")
	if strings.Contains(said+s.read("env")+s.ok("report", "runs", "--json")+s.ok("report", "runs", "--view", "processes"), "hunter2") {
		t.Error("the credentials got out")
	}
}

func (s shell) get(address string) string {
	response, err := client.Get(address)
	if err != nil {
		return ""
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(response.Body)
	return string(body)
}

func TestLongPrometheusScrapesTheTotals(t *testing.T) {
	s := newShell(t)
	exporter, prometheus := s.freeAddress(), s.freeAddress()
	s.write("prometheus.yml", fmt.Sprintf("scrape_configs: [{job_name: xtop, scrape_interval: 500ms, static_configs: [{targets: ['%s']}]}]", exporter))
	s.running(s.program("sh", "-c", `echo ready; exec "$0" --config.file prometheus.yml --storage.tsdb.path data --web.listen-address "$1" 2>log`,
		testenv.Tool(t, "prometheus"), prometheus))

	toy := testenv.Start(t, exec.Command(s.toy()))
	_, port, _ := strings.Cut(exporter, ":")
	run := s.start(s.command("record", "--probes", "cpu", "--func", "w10", "-o", "a.xtop", "--metrics", port, "--label", `a.b=c"\`, strconv.Itoa(toy.PID)))
	s.awaitSamples("a.xtop", 50)
	s.refuses(s.command("record", "--metrics", port, "--", "true"), 1, "address already in use", "--metrics")
	_ = syscall.Kill(toy.PID, syscall.SIGSTOP)

	ask := func(expression string) string {
		var answer struct {
			Data struct{ Result []struct{ Value [2]any } }
		}
		if text := s.get("http://" + prometheus + "/api/v1/query?query=" + url.QueryEscape(expression)); strings.HasPrefix(text, "{") {
			s.decode(text, &answer)
		}
		if len(answer.Data.Result) != 1 {
			return ""
		}
		return fmt.Sprint(answer.Data.Result[0].Value[1])
	}
	testenv.Eventually(t, "Prometheus to have every sample and call", func() bool {
		time.Sleep(200 * time.Millisecond)
		if ask("xtop_samples_total") != fmt.Sprint(s.samplesIn("a.xtop")) {
			return false
		}
		var calls struct{ Rows []struct{ Count int } }
		s.decode(s.ok("report", "a.xtop", "--view", "funcs", "--json"), &calls)
		return len(calls.Rows) == 1 && ask(`xtop_calls_total{name="w10"}`) == strconv.Itoa(calls.Rows[0].Count)
	})
	for _, expression := range []string{
		`xtop_target_info{a_b="c\"\\", target="split"}`, `xtop_job_rss_bytes > 0`, `xtop_probe_state{probe="cpu"}`,
		`histogram_quantile(0.5, xtop_call_duration_seconds_bucket{name="w10"}) > 0`,
	} {
		if ask(expression) == "" {
			t.Errorf("Prometheus finds nothing for %s", expression)
		}
	}
	lint := s.program(testenv.Tool(t, "promtool"), "check", "metrics")
	lint.Stdin = bytes.NewBufferString(s.get("http://" + exporter + "/metrics"))
	s.expect(s.start(lint), 0)
	_ = run.Process.Signal(syscall.SIGTERM)
	s.contains(s.expect(run, 0).stderr.String(), "http://"+exporter+"/metrics")
}

func TestLongPolledValuesAreReadByTheReceiver(t *testing.T) {
	s := newShell(t)
	r := s.startReceiver()
	program := testenv.Converse(t, exec.Command(testenv.Compile(t, "gcc", "watch/variables.c", "-g", "-static", "-pthread")))
	s.ok("record", "-d", "300ms", "--probes", "cpu", "--otlp", r.url.String(), "--poll", "stats.load", "--poll", "stats.small", strconv.Itoa(program.PID))
	for want := map[any]float64{"stats.load": 2.25, "stats.small": -3}; len(want) > 0; {
		var point struct {
			Gauge      string
			Attributes map[string]any
			Value      float64
		}
		s.decode(r.program.Line(t), &point)
		if name := point.Attributes["name"]; point.Gauge == "xtop.variable" && point.Value == want[name] && point.Attributes["pid"] == float64(program.PID) {
			delete(want, name)
		}
	}
}
