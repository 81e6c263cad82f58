package ui

import (
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"xtop/recorder"
	"xtop/recorder/query"
)

const (
	origin  = recorder.Time(1000 * time.Second)
	rootPID = 48213
)

var wallOrigin = time.Date(2026, 3, 14, 9, 0, 0, 0, time.UTC)

// A script writes a recording on a clock of its own.
type script struct {
	sources sources
	*recorder.Writer
	tb      testing.TB
	path    string
	clock   atomic.Int64
	symbols map[string]*recorder.Symbol
	random  *rand.Rand
	gpus    int
}

func newScript(tb testing.TB, target string) *script {
	tb.Helper()
	s := &script{tb: tb, path: filepath.Join(tb.TempDir(), "run.xtop"), symbols: map[string]*recorder.Symbol{}, random: rand.New(rand.NewPCG(1, 2))}
	s.clock.Store(int64(origin))
	var err error
	s.Writer, err = recorder.Create(s.path, recorder.Options{
		Host: "gpu-node-07", Target: target, PID: rootPID, Start: origin, Wall: wallOrigin, Clock: s.now,
		Sources: func(int) recorder.SourceReader { return s.sources },
	})
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() { _ = s.Close() })
	s.Emit(&recorder.Process{Time: origin, PID: rootPID, Name: target, Rank: recorder.NoRank})
	s.Emit(&recorder.ProbeStatus{Time: origin, Name: "cpu", State: recorder.ProbeOK, Detail: "99 Hz, eBPF"})
	return s
}

func (s *script) now() recorder.Time   { return recorder.Time(s.clock.Load()) }
func (s *script) pass(d time.Duration) { s.clock.Add(int64(d)) }

// stack reads frames from the root down, parted by ";". "f@file:line" is Python, "k " starts an OS kernel frame
// and "i " one of the interpreter.
func (s *script) stack(text string) recorder.Stack {
	var stack recorder.Stack
	for _, word := range slices.Backward(strings.Split(text, ";")) {
		symbol := s.symbols[word]
		if symbol == nil {
			symbol = &recorder.Symbol{Name: strings.TrimPrefix(word, "i ")}
			if name, ok := strings.CutPrefix(word, "k "); ok {
				symbol.Kind, symbol.Name = recorder.FrameKernel, name
			} else if name, place, ok := strings.Cut(word, "@"); ok {
				file, line, _ := strings.Cut(place, ":")
				symbol.Kind, symbol.Name, symbol.File = recorder.FramePython, name, "/app/"+file
				symbol.Line, _ = strconv.Atoi(line)
			}
			s.symbols[word] = symbol
		}
		stack.Frames = append(stack.Frames, recorder.Frame{Symbol: symbol, Interpreter: strings.HasPrefix(word, "i ")})
	}
	return stack
}

// sample spreads n samples over the coming second.
func (s *script) sample(pid, tid, n int, stack string) {
	frames := s.stack(stack)
	for i := range n {
		at := s.now().Add(time.Second * time.Duration(i) / time.Duration(n))
		s.Emit(&recorder.Sample{Time: at, PID: pid, TID: tid, Period: 10 * time.Millisecond, Stack: frames})
	}
}

func (s *script) read(metric recorder.Metric, gpu string, pid int, value int64) {
	s.Emit(&recorder.Reading{Time: s.now().Add(time.Second / 2), Metric: metric, GPU: gpu, PID: pid, Value: value})
}

func (s *script) follow() *query.Session {
	s.tb.Helper()
	return s.session(query.Follow(s.Writer))
}

func (s *script) replay() *query.Session {
	s.tb.Helper()
	if err := s.Close(); err != nil {
		s.tb.Fatal(err)
	}
	return s.session(query.Open(s.path))
}

func (s *script) session(session *query.Session, err error) *query.Session {
	s.tb.Helper()
	if err != nil {
		s.tb.Fatal(err)
	}
	s.tb.Cleanup(func() { _ = session.Close() })
	return session
}

const (
	loaderPID  = rootPID + 7
	mainStack  = "_start;__libc_start_main;i Py_RunMain;i _PyEval_EvalFrameDefault;<module>@train.py:120;main@train.py:101"
	moduleCall = ";Module._wrapped_call_impl@module.py:1751;i _PyObject_Call;Module._call_impl@module.py:1762;"
	block      = mainStack + ";train_step@train.py:64" + moduleCall + "GPT.forward@model.py:140" + moduleCall + "Block.forward@model.py:"
	attention  = block + "98" + moduleCall + "Attention.forward@model.py:51"
	mlp        = block + "99" + moduleCall + "MLP.forward@model.py:77"
	autograd   = "clone3;start_thread;torch::autograd::Engine::thread_main;torch::autograd::Engine::evaluate_function"
	gemm       = "gemm_bf16_128x128"
	gelu       = "void at::native::vectorized_elementwise_kernel<4, at::native::GeluCUDAKernelImpl<float>, std::array<char*, 2ul> >"
)

// dispatch is the long chain of native frames between an operator and its launch.
func dispatch(op string) string {
	frames := []string{"", "torch::autograd::THPVariable_" + op, "at::_ops::" + op + "::call"}
	for _, layer := range []string{"autocast", "VariableType", "ADInplaceOrView", "BackendSelect", "Functionalize", "CUDA"} {
		frames = append(frames, "c10::impl::wrap_kernel_functor_unboxed_<"+layer+">::call", "at::"+layer+"::"+op, "at::_ops::"+op+"_"+layer+"::redispatch")
	}
	return strings.Join(append(frames, "at::native::"+op+"_cuda", "cudaLaunchKernel", "cuLaunchKernel"), ";")
}

func uuid(index int) string { return fmt.Sprintf("GPU-5f1c0e7a-%04d", index) }

// newTraining starts the recording of a made-up training job.
func newTraining(tb testing.TB, gpus int) *script {
	s := newScript(tb, "train.py")
	s.gpus = gpus
	s.Emit(&recorder.Process{Time: origin, PID: rootPID, Name: "python", Rank: 0})
	s.Emit(&recorder.Process{Time: origin, PID: loaderPID, PPID: rootPID, Name: "pt_data_worker", Rank: 1})
	for tid, name := range map[int]string{rootPID: "python", rootPID + 1: "pt_autograd_0"} {
		s.Emit(&recorder.Thread{Time: origin, PID: rootPID, TID: tid, Name: name})
	}
	s.Emit(&recorder.ProbeStatus{Time: origin + 1, Name: "python", State: recorder.ProbeOK, Detail: "3.12"})
	s.Emit(&recorder.ProbeStatus{Time: origin + 2, Name: "gpu", State: recorder.ProbeOK})
	s.Emit(&recorder.ProbeStatus{Time: origin + 3, Name: "cuda", State: recorder.ProbeOK, Detail: "auto"})
	s.Emit(&recorder.ClockFit{Time: origin, PID: rootPID, Slack: 2 * time.Microsecond})
	for i := range gpus {
		s.Emit(&recorder.GPU{Time: origin, UUID: uuid(i), Index: i, Name: "NVIDIA H100 80GB HBM3"})
	}
	return s
}

// train adds 200 samples a second. From the 40th second on, decoding takes 40% of them in place of 20%.
func (s *script) train(seconds int) *script {
	for range seconds {
		second := int64(s.now().Sub(origin) / time.Second)
		shift := 0
		if second >= 40 {
			shift = 40
		}
		const load = mainStack + ";load_batch@loader.py:30"
		s.sample(loaderPID, loaderPID, 10+shift, load+";decode_jpeg@loader.py:88")
		s.sample(loaderPID, loaderPID, 30, load+";decode_jpeg@loader.py:91;jpeg_read;huff_decode;huff_decode;huff_decode")
		s.sample(loaderPID, loaderPID, 10, load+";read;k entry_SYSCALL_64;k vfs_read;k copy_to_user")
		s.sample(rootPID, rootPID, 24, attention+dispatch("matmul"))
		s.sample(rootPID, rootPID, 16, mlp+dispatch("linear"))
		s.sample(rootPID, rootPID, 12, mlp+dispatch("gelu"))
		s.sample(rootPID, rootPID, 54-shift, mainStack+";train_step@train.py:70;cudaStreamSynchronize;cuStreamSynchronize")
		s.sample(rootPID, rootPID+1, 40, autograd+";MmBackward0::apply"+dispatch("mm"))
		for i := range 4 {
			s.sample(rootPID, rootPID, 1, mainStack+";log_"+strconv.Itoa(i)+"@log.py:5")
		}
		s.launches()
		s.meters(second)
		s.pass(time.Second)
	}
	return s
}

func (s *script) launches() {
	at, free := s.now(), s.now()
	launch := func(kind recorder.LaunchKind, name string, run time.Duration, stack string) {
		l := recorder.Launch{Kind: kind, Name: name, PID: rootPID, TID: rootPID, GPU: uuid(0), Stream: 7, Weight: 20, StackWeight: 1, Stack: s.stack(stack)}
		l.Entry, l.Exit, l.Ready = at, at.Add(4*time.Microsecond+time.Duration(s.random.IntN(2000))), free
		l.Start = max(l.Exit, free).Add(2*time.Microsecond + time.Duration(s.random.IntN(3000)))
		l.End = l.Start.Add(run + time.Duration(s.random.Int64N(int64(run/4))))
		if kind == recorder.LaunchCopy {
			l.Bytes = 8 << 20
		}
		at, free = l.Exit.Add(20*time.Microsecond), l.End
		s.Emit(&l)
	}
	launch(recorder.LaunchCopy, "memcpy HtoD", 400*time.Microsecond, mainStack+";to_device@train.py:40;cuMemcpyHtoDAsync")
	for range 6 {
		launch(recorder.LaunchKernel, "flash_fwd_kernel", 1200*time.Microsecond, attention+dispatch("matmul"))
		launch(recorder.LaunchKernel, gemm, 1500*time.Microsecond, mlp+dispatch("linear"))
		launch(recorder.LaunchKernel, gelu, 300*time.Microsecond, mlp+dispatch("gelu"))
		launch(recorder.LaunchKernel, gemm, 2*time.Millisecond, autograd+";MmBackward0::apply"+dispatch("mm"))
	}
	s.Emit(&recorder.Launch{Name: "nccl_all_reduce", PID: rootPID, GPU: uuid(0), Entry: at, Exit: at + 9000, Weight: 1})
	s.Emit(&recorder.Launch{Kind: recorder.LaunchSync, Name: "cuStreamSynchronize", PID: rootPID, Entry: at + 9000, Exit: free, Weight: 20})
}

func (s *script) meters(second int64) {
	s.read(recorder.JobCPU, "", 0, 200-second%5*20)
	s.read(recorder.JobRSS, "", 0, 9300<<20)
	s.read(recorder.SelfCPU, "", 0, 1)
	for i := range s.gpus {
		for metric, value := range map[recorder.Metric]int64{
			recorder.GPUBusy: 98 - (second+int64(3*i))%7*13, recorder.GPUMemoryUsed: 61 << 30, recorder.GPUMemoryTotal: 80 << 30,
			recorder.GPUPower: 412_000 + second%3*90_000, recorder.GPUPowerLimit: 700_000, recorder.GPUTemperature: 61, recorder.GPUClock: 1980,
			recorder.GPUClockReasons: 4, recorder.GPUPCIeRx: 160 << 20, recorder.GPUECCCorrected: 0, recorder.GPUXidErrors: 0,
		} {
			s.read(metric, uuid(i), 0, value)
		}
		s.read(recorder.GPUMemoryUsed, uuid(i), rootPID, 60<<30)
	}
}
