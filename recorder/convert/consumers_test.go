//go:build long

package convert_test

import (
	"context"
	"encoding/binary"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"xtop/internal/testenv"
	"xtop/recorder"
	"xtop/recorder/convert"
	"xtop/recorder/internal/rectest"
	"xtop/recorder/query"
)

func run(t *testing.T, stdin, program string, args ...string) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
	defer cancel()
	var stderr strings.Builder
	cmd := exec.CommandContext(ctx, testenv.Tool(t, program), args...)
	cmd.Stdin, cmd.Stderr = strings.NewReader(stdin), &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s%.4000s", program, err, out, &stderr)
	}
	return string(out)
}

func installed(t *testing.T, variable string) string {
	t.Helper()
	if os.Getenv(variable) == "" {
		t.Skip("needs " + variable + ", which .ci/install.sh sets")
	}
	return os.Getenv(variable)
}

// pprofTotal asks go tool pprof for the total of a sample type, in the unit of the file.
func pprofTotal(t *testing.T, path string, flags ...string) int64 {
	t.Helper()
	out := run(t, "", "go", append(append([]string{"tool", "pprof", "-symbolize=none", "-top", "-nodecount=1"}, flags...), path)...)
	m := regexp.MustCompile(`of (\d+)\w* total`).FindStringSubmatch(out)
	if m == nil {
		t.Fatalf("no total in\n%s", out)
	}
	total, _ := strconv.ParseInt(m[1], 10, 64)
	return total
}

func TestLongPprofTotals(t *testing.T) {
	s := training(t)
	cpu, gpu := s.Profile(query.Filter{}, query.CPU), s.Profile(query.Filter{}, query.GPU)
	cpuFile := file(t, export(t, s, "pprof", query.CPU))
	got := [...]int64{
		pprofTotal(t, cpuFile, "-sample_index=samples"), pprofTotal(t, cpuFile, "-unit=ns"), pprofTotal(t, file(t, export(t, s, "pprof", query.GPU)), "-unit=ns"),
	}
	if want := [...]int64{cpu.Total, int64(cpu.CPUTime), gpu.Total}; got != want {
		t.Errorf("pprof reads %v, want %v", got, want)
	}
	for _, path := range samples(t, "pprof/*.*") {
		p := open(t, convert.OpenOptions{}, path).Profile(query.Filter{}, query.CPU)
		total, unit := p.Total, "-unit=ns"
		if p.IsBytes() {
			unit = "-unit=B"
		} else if p.IsSamples() {
			if total = int64(p.CPUTime); p.Total != pprofTotal(t, path, "-sample_index=samples") {
				t.Errorf("%s: pprof does not count %d samples", path, p.Total)
			}
		}
		if want := pprofTotal(t, path, unit); total != want || total == 0 {
			t.Errorf("%s has %d, and pprof says %d", path, total, want)
		}
	}
}

func TestLongSpeedscopeSchema(t *testing.T) {
	const check = `import json, sys, jsonschema
file = json.load(sys.stdin)
jsonschema.validate(file, json.load(open(sys.argv[1])))
print(sum(file["profiles"][0]["weights"]))`
	schema, s := filepath.Join(installed(t, "XTOP_TEST_SPEEDSCOPE"), "dist/release/file-format-schema.json"), training(t)
	for _, weight := range []query.Weight{query.CPU, query.GPU, query.Hits} {
		if got, want := run(t, export(t, s, "speedscope", weight), "/usr/bin/python3", "-c", check, schema), fmt.Sprintln(s.Profile(query.Filter{}, weight).Total); got != want {
			t.Errorf("%s adds up to %s, want %s", weight, got, want)
		}
	}
}

func TestLongSVGInChromium(t *testing.T) {
	const hostile = `<script>window.hit=1</script>]]>"'&amp`
	r := rectest.New(t, recorder.Options{})
	for stack, n := range map[string]int{"main;load;load": 2, "main;" + hostile: 1, "main;\x1b\xff\uffff": 1} {
		for range n {
			r.Sample(0, stack)
		}
	}
	// The graph is left as it is, but for a second script that uses it and says what it sees.
	const user = `<script><![CDATA[
const named = (name) => [...document.querySelectorAll("#frames svg")].find((e) => e.lastElementChild.textContent.startsWith(name));
const drawn = (name) => Math.round(100 * named(name).width.baseVal.value / named("all").width.baseVal.value) + named(name).style.display;
const seen = [window.hit, document.querySelectorAll("script").length, named("all").firstElementChild.textContent, drawn("load")];
named("load").dispatchEvent(new MouseEvent("click"));
seen.push(drawn("load"), drawn("<script>"));
dispatchEvent(new KeyboardEvent("keydown", {key: "Escape"}));
window.prompt = () => "LOAD|load";
byId("search").dispatchEvent(new MouseEvent("click"));
seen.push(drawn("load"), byId("found").textContent, encodeURIComponent(named("<script>").lastElementChild.textContent));
byId("detail").textContent = "SEEN " + seen.join("|") + " END";
]]></script></svg>`
	path := filepath.Join(t.TempDir(), "graph.svg")
	must(t, os.WriteFile(path, []byte(strings.TrimSuffix(export(t, r.Finish(), "svg", query.CPU), "</svg>\n")+user), 0o600))
	page := run(t, "", "chromium-headless-shell", "--no-sandbox", "--disable-gpu", "--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND",
		"--user-data-dir="+t.TempDir(), "--dump-dom", "file://"+path)
	const want = `SEEN |2|all (4 samples, 100.00%)|50|100|0none|50|50.0% match|%3Cscript%3Ewindow.hit%3D1%3C%2Fscript%3E%5D%5D%3E%22'%26amp END`
	if !strings.Contains(page, want) {
		t.Errorf("want %s in\n%s", want, page)
	}
}

// askPerfetto loads a trace into Perfetto's trace processor, and checks the answer to each query.
func askPerfetto(t *testing.T, trace string, answers map[string]any) {
	t.Helper()
	field := func(number uint64, contents string) string {
		return string(binary.AppendUvarint(binary.AppendUvarint(nil, number<<3|2), uint64(len(contents)))) + contents
	}
	// These are the requests of TraceProcessorRpc.
	const load, finish, ask = "\x10\x01", "\x10\x02", "\x10\x03"
	answers["select coalesce(group_concat(name), 'none') from stats where severity != 'info' and value > 0"] = "none"
	requests, questions := field(1, load+field(101, trace))+field(1, finish), []string{}
	for question := range answers {
		requests += field(1, ask+field(103, field(1, fmt.Sprintf("select 'A%d<' || coalesce((%s), 'null') || '>' as answer", len(questions), question))))
		questions = append(questions, question)
	}
	replies := run(t, requests, "node", "--liftoff-only", testenv.Path(t, "testdata/profiles/trace_processor.js"), installed(t, "XTOP_TEST_PERFETTO"))
	for i, question := range questions {
		if got := regexp.MustCompile(fmt.Sprintf(`A%d<([^']*?)>\x00`, i)).FindStringSubmatch(replies); got == nil {
			t.Errorf("%s: no answer in %.2000q", question, replies)
		} else if got[1] != fmt.Sprint(answers[question]) {
			t.Errorf("%s: got %s, want %v", question, got[1], answers[question])
		}
	}
}

func TestLongPerfettoTraceProcessor(t *testing.T) {
	const onGPU = "from slice where category in ('kernel', 'copy', 'memset')"
	t.Run("a training run", func(t *testing.T) {
		t.Parallel()
		s := training(t)
		var timed, run, readings int64
		s.Replay(query.Filter{}, query.Trace{Launch: func(_ string, e *recorder.Launch) {
			if d, ok := e.Run(); ok && e.Kind != recorder.LaunchGraph {
				run += int64(d)
			}
		}})
		timed = s.Launches(query.Filter{}).Timed
		for _, m := range s.Meters(query.Filter{}) {
			readings += m.Readings
		}
		askPerfetto(t, export(t, s, "perfetto", query.CPU), map[string]any{
			"select count(*) from perf_sample where callsite_id is not null": s.Overview().Samples,
			"select count(*) " + onGPU:                                       timed, "select sum(dur) " + onGPU: run, "select count(*) from slice where dur < 0": 0,
			"select count(*) from counter where track_id not in (select id from perf_counter_track)": readings,
		})
	})
	t.Run("a torch trace", func(t *testing.T) {
		t.Parallel()
		s, _ := torchTrace(t, "graph")
		traced := s.Profile(query.Filter{}, query.CPU).Total
		askPerfetto(t, export(t, s, "perfetto", query.CPU), map[string]any{
			"select sum(dur) " + onGPU: int64(s.Launches(query.Filter{}).RunTotal), "select count(*) from flow": 84 - 6 + 3,
			"select sum(dur) from slice s join thread_track t on t.id = s.track_id where depth = 0 and t.name is null": traced,
		})
	})
	t.Run("every kind of event", func(t *testing.T) {
		t.Parallel()
		askPerfetto(t, export(t, everyKind(t), "perfetto", query.CPU), map[string]any{
			"select group_concat(name) from (select name from process where pid > 0 order by name)": "train, rank 0 on a,train, rank 1 on b",
			"select count(*) from perf_sample join thread t using (utid) join stack_profile_callsite c on c.id = callsite_id " +
				"join stack_profile_frame f on f.id = frame_id where t.name = 'loader' and f.name = 'leaf' and depth = 1": 2,
			"select min(o.name || ' to ' || i.name || ' on ' || t.name) from flow join slice o on o.id = slice_out join slice i on i.id = slice_in " +
				"join track t on t.id = i.track_id": "launch gemm to gemm on GPU3 stream 7",
			"select sum(dur) from slice where name = 'lock'":                                                         2 * 5000,
			"select count(*) || ' ' || sum(dur) from slice where category = 'warp'":                                  "4 1920",
			"select min(w.ts) - min(k.ts) from slice w, slice k where w.category = 'warp' and k.category = 'kernel'": 0,
			"select sum(dur) || extract_arg(arg_set_id, 'debug.path') from slice where category = 'request'":         "80000/x",
			"select sum(value) from counter c join counter_track t on t.id = track_id where name like 'GPU3 busy%'":  "142.0",
		})
	})
}

// everyKind merges two hosts on which the job has the same pid.
func everyKind(t *testing.T) *query.Session {
	var paths []string
	for rank, host := range []string{"a", "b"} {
		r := rectest.New(t, recorder.Options{Host: host})
		us := func(n time.Duration) recorder.Time { return r.At(n * time.Microsecond) }
		for _, e := range []recorder.Event{
			&recorder.Process{PID: 7, Name: "train", Rank: rank}, &recorder.Thread{PID: 7, TID: 8, Name: "loader"}, &recorder.GPU{UUID: "u", Index: 3},
			&recorder.Sample{Time: us(1), PID: 7, TID: 8, Stack: rectest.Stack("root;leaf")},
			&recorder.Wait{Time: us(2), PID: 7, TID: 8, Blocked: 5 * time.Microsecond, Reason: recorder.WaitLock},
			&recorder.Launch{Name: "gemm", PID: 7, TID: 7, GPU: "u", Stream: 7, Entry: us(10), Exit: us(14), Start: us(30), End: us(31)},
			&recorder.WarpTimeline{Warps: []recorder.Warp{{End: 20}, {Start: 5, End: 15}}, WarpLaunch: recorder.WarpLaunch{
				Time: us(11), PID: 7, Number: 1, Kernel: "gemm", GPU: "u", SMs: 1, Grid: [3]int{1, 1, 1}, Block: [3]int{64, 1, 1}, Tick: 32,
			}},
			&recorder.Span{Kind: recorder.SpanRequest, Name: "GET", Start: us(1), End: us(41), PID: 7, Attributes: []recorder.Attribute{{Key: "path", Value: "/x"}}},
			&recorder.Reading{Time: us(3), Metric: recorder.GPUBusy, GPU: "u", Value: 71},
		} {
			r.Emit(e)
		}
		must(t, r.Close())
		paths = append(paths, r.Path)
	}
	return rectest.Open(t, paths...)
}
