package gpuprobes

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"xtop/engine"
	"xtop/internal/bench/measure"
	"xtop/internal/testenv"
	"xtop/internal/testenv/ptxrun"
)

func check(b *testing.B, err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}

// BenchmarkHashCounter has every thread count under one key, in turns with an empty kernel.
func BenchmarkHashCounter(b *testing.B) {
	gpu := ptxrun.OpenGPU(b)
	_, data := testenv.BPFObject(b, "gpu", "-mcpu=v3")
	object, err := engine.LoadObject(data)
	check(b, err)
	instance, err := object.ForGPU(engine.GPUOptions{SM: gpu.SM()})
	check(b, err)
	address := gpu.Alloc(instance.Size())
	check(b, instance.Bind(ptxrun.Memory{Device: gpu, Address: address}, address))
	text, err := instance.PTX()
	check(b, err)
	module := gpu.Load(text)
	for _, threads := range []int{32, 1 << 20} {
		var empty, added, control []float64
		for range 200 {
			took := func(program string) float64 {
				block := min(threads, 256)
				l := ptxrun.Launch{Module: module, Kernel: program, Grid: [3]int{threads / block}, Block: [3]int{block}, Repeat: 50}
				return gpu.Run(l).Seconds() * 1e6
			}
			without := took("cuda__nothing")
			empty, added, control = append(empty, without), append(added, took("cuda__count")-without), append(control, took("cuda__nothing")-without)
		}
		fmt.Printf("%d threads, in µs: empty %.2f, added %.2f, control %.2f\n", threads, measure.Mean(empty), measure.Mean(added), measure.Mean(control))
	}
}

// BenchmarkReadyMade times a kernel under xtop probe, in turns with the same kernel in a process that is left alone.
func BenchmarkReadyMade(b *testing.B) {
	program := testenv.Compile(b, "nvcc", "gpu/timed.cu", fmt.Sprint("-arch=sm_", ptxrun.OpenGPU(b).SM()))
	probed, plain := testenv.Converse(b, exec.Command(program)), testenv.Converse(b, exec.Command(program))
	took := func(d *testenv.Dialogue) float64 {
		ns, err := strconv.ParseFloat(d.Ask(b, "go"), 64)
		check(b, err)
		return ns
	}
	compare := func(name string) {
		var with, without []float64
		for range 30 {
			with, without = append(with, took(probed)), append(without, took(plain))
		}
		fmt.Printf("%s: %.1f µs, %s\n", name, measure.Median(without)/1000, measure.Added(with, without).Percent())
	}
	took(probed)
	took(plain)
	compare("control")
	for _, probe := range []string{"calls", "exits", "work", "latency", "memory", "memory --set every=64", "hot", "far --set extra_ns=0"} {
		log, err := os.Create(filepath.Join(b.TempDir(), "log"))
		check(b, err)
		xtop := exec.Command(cmp.Or(os.Getenv("XTOP_TEST_BINARY"), "xtop"), strings.Fields(fmt.Sprint("probe gpu:", probe, " ", probed.PID))...)
		xtop.Stderr = log
		check(b, xtop.Start())
		b.Cleanup(func() { _, _ = xtop.Process.Kill(), log.Close() })
		testenv.Eventually(b, "the kernel to be probed", func() bool {
			took(probed)
			said, _ := os.ReadFile(log.Name())
			return strings.Contains(string(said), "is probed")
		})
		compare(probe)
		check(b, xtop.Process.Signal(os.Interrupt))
		check(b, xtop.Wait())
	}
	compare("after xtop has left")
}
