package main

import (
	"encoding/binary"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"xtop/engine"
	"xtop/internal/bench/measure"
)

const million = 1_000_000

// never is a window that leaves saving to the benchmark.
var never = engine.StoreOptions{Window: time.Hour, Warn: func(text string) { log.Print(text) }}

type bench struct {
	dir    string
	rounds int
}

func main() {
	runtime.LockOSThread() // the targets die with the thread that started them
	var b bench
	flag.IntVar(&b.rounds, "rounds", 200, "how many windows with a save are timed; 0 skips them")
	parent := flag.String("dir", "/var/tmp", "a folder on the disk to measure")
	flag.Parse()
	var err error
	if b.dir, err = os.MkdirTemp(*parent, "xtop-bench"); err == nil {
		err = errors.Join(b.run(), os.RemoveAll(b.dir))
	}
	if err != nil {
		log.Fatal(err)
	}
}

func (b *bench) path(name string) string { return filepath.Join(b.dir, name) }

func (b *bench) run() error {
	multiarch, _ := exec.Command("gcc", "-print-multiarch").Output() // without gcc, the next use says so
	clang := "clang-19 --target=bpf -mcpu=v3 -O2 -g -c -I/usr/include/" + string(multiarch)
	for name, command := range map[string]string{
		"calls": "gcc -O2 -pthread testdata/bench/calls.c", "count.o": clang + " testdata/bench/calls.bpf.c",
		"small.o": clang + " testdata/bpf/kept.bpf.c", "large.o": clang + " testdata/bpf/kept.bpf.c -DENTRIES=1000100",
	} {
		words := append(strings.Fields(command), "-o", b.path(name))
		if text, err := exec.Command(words[0], words[1:]...).CombinedOutput(); errors.Is(err, exec.ErrNotFound) {
			fmt.Println("Skipped: it needs", words[0])
			return nil
		} else if err != nil {
			return fmt.Errorf("%s: %w\n%s", words[0], err, text)
		}
	}
	var err error
	if b.rounds > 0 {
		fmt.Println("| Probe | A call, ns | Added with a save in each window | Control |\n|---|---|---|---|")
		err = errors.Join(
			b.hitCost("One count", "count.o", "count", 0),
			b.hitCost("Five maps and three variables", "small.o", "hit", 0),
			b.hitCost("The same, beside a million entries", "large.o", "hit", million),
		)
	}
	size, failure := b.prepare()
	if failure == nil {
		fmt.Printf("\n| A million entries in %d MB of files, ms | Recovery | A save, nothing changed | A save, 1%% changed |\n|---|---|---|---|\n", size/million)
		failure = errors.Join(b.recovery("On the engine", false), b.recovery("In the kernel", true))
	}
	return errors.Join(err, failure)
}

func (b *bench) load(name string) (*engine.Object, error) {
	data, err := os.ReadFile(b.path(name))
	if err != nil {
		return nil, err
	}
	return engine.LoadObject(data)
}

// keyOf returns one of a million keys that no hit uses.
func keyOf(i int) []byte { return binary.LittleEndian.AppendUint32(nil, 1<<31+uint32(i)) }

// fill gives a number to the keys up to end, from first on, in steps.
func fill(instance *engine.Instance, first, end, step int, number uint64) error {
	put, refusal := instance.Program("put")
	context := binary.LittleEndian.AppendUint64(make([]byte, 8), number)
	for i := first; i < end; i += step {
		if copy(context, keyOf(i)); refusal != nil {
			return refusal
		} else if result, err := put.Run(engine.JIT, context); err != nil || result != 0 {
			return errors.Join(fmt.Errorf("the key %d does not go in", i), err)
		}
	}
	return nil
}

// hitCost takes turns between windows of about 10 ms with a save, and twice as many without.
func (b *bench) hitCost(title, file, program string, entries int) (err error) {
	target, err := measure.Start(exec.Command(b.path("calls")))
	if err != nil {
		return err
	}
	defer target.Kill()
	object, err := b.load(file)
	if err != nil {
		return err
	}
	job, err := engine.Attach(target.PID)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, job.Close()) }()
	instance, err := job.Arena().Instantiate(object, nil)
	if err != nil {
		return err
	}
	store, err := engine.OpenStore(b.path(file+".maps"), never)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, store.Close()) }()
	hook := engine.Hook{Site: engine.Site{Kind: engine.Entry, Name: "probed"}}
	_, keeping := store.Keep(instance)
	if hook.Program, err = instance.Program(program); err != nil {
		return err
	}
	link, hooking := job.Hook(hook)
	if err := errors.Join(keeping, hooking, fill(instance, 0, entries, 1, 1), store.Sync()); err != nil {
		return err
	}
	if places := link.Places(); len(places) != 1 || places[0].Err != nil {
		return fmt.Errorf("the function is not hooked: %v", places)
	}
	costs, err := b.windows(target, store)
	if err == nil {
		fmt.Printf("| %s | %.1f | %s | %s |\n", title, measure.Median(costs[0]), measure.Added(costs[1], costs[0]).Percent(), measure.Added(costs[2], costs[0]).Percent())
	}
	return err
}

// windows returns the CPU time of a call in each: without a save, with one, and without again.
func (b *bench) windows(target *measure.Program, store *engine.Store) (costs [3][]float64, _ error) {
	calls := 100_000
	for round := -1; round < b.rounds; round++ {
		for turn := range costs {
			kind := (turn + max(round, 0)) % len(costs)
			err := target.Send(fmt.Sprint("call 1 ", calls))
			if kind == 1 {
				time.Sleep(time.Millisecond) // until the calls have changed something
				err = errors.Join(err, store.Sync())
			}
			answer, failure := target.Line()
			cost, _ := strconv.ParseFloat(answer, 64)
			if err = errors.Join(err, failure); err != nil {
				return costs, err
			} else if round < 0 {
				calls = int(float64(10*time.Millisecond) / cost)
			} else {
				costs[kind] = append(costs[kind], cost)
			}
		}
	}
	return costs, nil
}

// A life is a store and its instance, from a start to a stop.
type life struct {
	arena    *engine.Arena
	instance *engine.Instance
	store    *engine.Store
}

func (b *bench) begin(inKernel bool) (l life, err error) {
	object, err := b.load("large.o")
	if err != nil {
		return l, err
	}
	if l.arena, err = engine.NewArena(0); err != nil {
		return l, err
	}
	if inKernel {
		l.instance, err = engine.InKernel(object, nil)
	} else {
		l.instance, err = l.arena.Instantiate(object, nil)
	}
	if err != nil {
		return l, err
	}
	if l.store, err = engine.OpenStore(b.path("million"), never); err == nil {
		_, err = l.store.Keep(l.instance)
	}
	return l, err
}

func (l life) end() error {
	defer runtime.GC()
	err := l.store.Close()
	l.instance.Close()
	return errors.Join(err, l.arena.Close())
}

func milliseconds(work func() error) (float64, error) {
	start := time.Now()
	err := work()
	return time.Since(start).Seconds() * 1000, err
}

// prepare adds the keys over many saves, so that they are stored in no helpful order, and changes them until the log is
// nearly due for a snapshot. It returns the size of the files that a recovery reads.
func (b *bench) prepare() (size int64, _ error) {
	l, err := b.begin(false)
	const saves = 20
	for n := 0; err == nil; n++ {
		snapshot, log := b.latest("snapshot"), b.latest("log")
		if size = snapshot + log; snapshot > 20*million && log > snapshot*8/10 {
			return size, l.end()
		}
		err = errors.Join(fill(l.instance, n%saves, million, saves, uint64(n+1)), l.store.Sync())
	}
	return 0, err
}

// latest returns the size of the last file of a kind, or 0.
func (b *bench) latest(kind string) int64 {
	if names, _ := filepath.Glob(b.path("million/*." + kind)); len(names) > 0 {
		if info, err := os.Stat(names[len(names)-1]); err == nil {
			return info.Size()
		}
	}
	return 0
}

// evict takes the files out of the page cache, as a crash of the machine does.
func (b *bench) evict() error {
	names, err := filepath.Glob(b.path("million/*"))
	for _, name := range names {
		f, failure := os.Open(name)
		if failure != nil {
			return failure
		}
		err = errors.Join(err, unix.Fadvise(int(f.Fd()), 0, 0, unix.FADV_DONTNEED), f.Close())
	}
	return err
}

func (b *bench) recovery(title string, inKernel bool) error {
	var times [3][]float64
	for round := range 3 {
		var l life
		if err := b.evict(); err != nil {
			return err
		}
		recovery, err := milliseconds(func() (err error) {
			l, err = b.begin(inKernel)
			return err
		})
		if inKernel && errors.Is(err, fs.ErrPermission) {
			fmt.Println("Skipped the kernel's maps: they need root")
			return nil
		} else if err != nil {
			return err
		}
		idle, err := milliseconds(l.store.Sync)
		pairs := l.instance.Map("pairs")
		for i := round; i < million && err == nil; i += 100 {
			var values engine.Values
			if values, err = pairs.Lookup(keyOf(i)); err == nil {
				values[0][1]++
				err = pairs.Update(keyOf(i), values[0])
			}
		}
		busy, saving := milliseconds(l.store.Sync)
		if err = errors.Join(err, saving, l.end()); err != nil {
			return err
		}
		for i, took := range []float64{recovery, idle, busy} {
			times[i] = append(times[i], took)
		}
	}
	fmt.Printf("| %s | %.0f | %.0f | %.0f |\n", title, measure.Median(times[0]), measure.Median(times[1]), measure.Median(times[2]))
	return nil
}
