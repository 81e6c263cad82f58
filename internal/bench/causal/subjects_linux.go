package main

import (
	"errors"
	"fmt"
	"log"
	"net"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"xtop/internal/bench/measure"
)

const sources = "testdata/causal"

// A subject is a job with regions whose true gains can be measured.
type subject struct {
	name, group string
	script      string // for sh, which has JOBS, SHIM, PORT and WORK
	call        string // that the shim wraps
	progress    string
	regions     []string
	automatic   bool // xtop has to find the regions
	coz         bool
	tools       []string // that it needs
}

const (
	jobs    = "jobs"
	servers = "servers"
	gpu     = "gpu"
	fakeGPU = "fake-gpu"

	// largestKernel stands for the first of xtop's candidates on the GPU.
	largestKernel = "gpu:"
)

func job(name string, coz bool, regions ...string) subject {
	return subject{name: name, group: jobs, script: `exec "$JOBS" ` + name, progress: "done", regions: regions, coz: coz, tools: []string{"gcc"}}
}

// A server shares the first core with its load.
func server(name, call, progress, serve, load string) subject {
	script := fmt.Sprintf(`taskset -cp 0 $$; LD_PRELOAD="$SHIM" %s & while :; do %s; sleep 0.1; done`, serve, load)
	return subject{
		name: name, group: servers, script: script, call: call, progress: progress, regions: []string{"planted_delay", "decoy"}, automatic: true,
		tools: []string{"gcc", strings.Fields(serve)[0], strings.Fields(load)[0]},
	}
}

func training(name, arguments string) subject {
	return subject{
		name: name, group: gpu, script: "exec python3 -B " + sources + "/train.py " + arguments, progress: "py:train_step",
		regions: []string{"py:decode", largestKernel}, automatic: true, tools: []string{"nvidia-smi"},
	}
}

func fakeTraining(name, arguments string) subject {
	s := training("fake-"+name, arguments)
	s.group, s.script, s.progress, s.tools = fakeGPU, strings.Replace(s.script, "train.py", "train_fake.py", 1), "py:Trainer.__call__", []string{"gcc", "python3"}
	return s
}

func (s subject) trains() bool { return s.group == gpu || s.group == fakeGPU }

const nginxSettings = `daemon off; user root; pid nginx.pid; error_log stderr; events {}
http { access_log off; keepalive_requests 1000000000; server { listen 127.0.0.1:$PORT; location / { return 200 ok; } } }`

var subjects = []subject{
	job("barrier", true, "slow", "quick"),
	job("pipeline", true, "fetch", "parse", "store"),
	job("lock", true, "critical", "think"),
	job("io", false, "load", "unpack", "tally"),
	job("processes", false, "prepare", "serve", "finish"),
	job("shadow", false, "fetch", "juggle"),
	server("memcached", "sendmsg", "syscall:sendmsg", `memcached -u root -t 1 -l 127.0.0.1 -p $PORT`,
		`memcaslap -s 127.0.0.1:$PORT -T 1 -c 4 -t 1h -X 64 -w 1k`),
	server("redis", "write", "processCommand", `redis-server --bind 127.0.0.1 --port $PORT --save '' --dir "$WORK"`,
		`redis-cli -h 127.0.0.1 -p $PORT ping && redis-benchmark -h 127.0.0.1 -p $PORT -c 4 -n 20000000 -t set -q`),
	server("nginx", "writev", "ngx_http_process_request", `nginx -p "$WORK" -e stderr -c "$(echo "`+nginxSettings+`" >"$WORK/$PORT"; echo "$WORK/$PORT")"`,
		`wrk -t 1 -c 4 -d 1h http://127.0.0.1:$PORT/`),
	{
		name: "sqlite", group: servers, call: "pwrite64", progress: "sqlite3_finalize", regions: []string{"planted_delay", "decoy"}, automatic: true,
		tools: []string{"gcc", "sqlite3"},
		script: `taskset -cp 0 $$; cd "$WORK"; yes 'replace into t values (1, random());' | head -n 10000 >writes.sql
			yes '.read writes.sql' | head -n 10000 >all.sql
			LD_PRELOAD="$SHIM" exec sqlite3 $PORT.db 'pragma synchronous=off; pragma journal_mode=off' 'create table t(k integer primary key, v)' '.read all.sql'`,
	},
	training("loader-bound", "8 18 1 0"),
	training("gpu-bound", "2 24 1 0"),
	training("four-workers", "32 15 4 600"),
	fakeTraining("loader-bound", "8 18 200 0"),
	fakeTraining("gpu-bound", "2 24 200 0"),
	fakeTraining("copied", "8 15 200 2000"),
	fakeTraining("one-kernel", "2 1 4800 0"),
}

// installed says what is skipped for want of a tool.
func installed(what string, tools ...string) bool {
	for _, tool := range tools {
		if _, err := exec.LookPath(tool); err != nil {
			fmt.Printf("%s is skipped: it needs %s\n", what, tool)
			return false
		}
	}
	return true
}

// A dial is the file of dial.h.
type dial struct {
	units, doneAt, removed atomic.Int64
	region                 [8]byte
}

// A running is a subject at work.
type running struct {
	*exec.Cmd
	dial *dial
}

func compile(output string, arguments ...string) error {
	if said, err := exec.Command("gcc", append(arguments, "-O2", "-pthread", "-o", output)...).CombinedOutput(); err != nil {
		return fmt.Errorf("gcc: %w: %s", err, said)
	}
	return nil
}

func freePort() (int, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return 0, err
	}
	defer listener.Close() //nolint:errcheck // it was only to find a port
	return listener.Addr().(*net.TCPAddr).Port, nil
}

func (s subject) start(work string, environment ...string) (*running, error) {
	program := filepath.Join(work, s.name+".out")
	var err error
	switch s.group {
	case servers:
		err = compile(program, sources+"/planted.c", "-shared", "-fPIC", "-DCALL="+s.call)
	case fakeGPU:
		var libraries string
		libraries, err = measure.FakeGPU("testdata", work)
		environment = append(environment, libraries)
	case jobs:
		if err = compile(program, sources+"/jobs.c", "-g"); err == nil && *stubs {
			library := filepath.Join(work, "libsys.so.7")
			environment, err = append(environment, "LD_PRELOAD="+library), compile(library, sources+"/libsys.c", "-shared", "-fPIC")
		}
	}
	port, noPort := freePort()
	file, noFile := os.CreateTemp(work, "dial")
	if err := errors.Join(err, noPort, noFile); err != nil {
		return nil, err
	}
	defer file.Close()
	if err := file.Truncate(int64(unsafe.Sizeof(dial{}))); err != nil {
		return nil, err
	}
	memory, err := unix.Mmap(int(file.Fd()), 0, int(unsafe.Sizeof(dial{})), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return nil, err
	}
	r := &running{exec.Command("sh", "-c", s.script), (*dial)(unsafe.Pointer(&memory[0]))}
	r.Env = append(os.Environ(), append(environment, "DIAL="+file.Name(), "JOBS="+program, "SHIM="+program, "WORK="+work, "PORT="+strconv.Itoa(port))...)
	var said strings.Builder
	r.Stderr = &said
	if err := r.launch(); err != nil {
		return nil, err
	}
	const warmUnits = 200
	for began := time.Now(); r.dial.units.Load() < warmUnits; time.Sleep(20 * time.Millisecond) {
		if time.Since(began) > 40*time.Second {
			r.stop()
			return nil, fmt.Errorf("%s does no work: %s", s.name, said.String())
		}
	}
	return r, nil
}

// groups has the process groups of the subjects that run. Ctrl-C does not reach them, and they never end by themselves.
var groups sync.Map

func (r *running) launch() error {
	r.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	err := r.Start()
	if err == nil {
		groups.Store(r.Process.Pid, nil)
	}
	return err
}

func (r *running) stop() {
	_ = syscall.Kill(-r.Process.Pid, syscall.SIGKILL) // it may have ended
	groups.Delete(r.Process.Pid)
	_ = r.Wait()
}

func endSubjectsOnSignal() {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	go func() {
		cause := <-signals
		for group := range groups.Range {
			_ = syscall.Kill(-group.(int), syscall.SIGKILL) // it may have ended
		}
		log.Fatal(cause)
	}()
}
