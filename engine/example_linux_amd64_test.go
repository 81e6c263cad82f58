package engine_test

import (
	"encoding/binary"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"

	"xtop/engine"
)

func must[T any](v T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return v
}

// This hooks a running cat, and counts its calls of write.
func Example() {
	cat := exec.Command("cat")
	in, out := must(cat.StdinPipe()), must(cat.StdoutPipe())
	must(0, cat.Start())
	echo := func(line string) {
		must(io.WriteString(in, line))
		must(io.ReadFull(out, make([]byte, len(line))))
	}
	echo("running\n")

	object := must(engine.LoadObject(must(os.ReadFile("testdata/count.bpf.o"))))
	job := must(engine.Attach(cat.Process.Pid))
	instance := must(job.Arena().Instantiate(object, nil))
	link := must(job.Hook(engine.Hook{
		Program: must(instance.Program("count")),
		Site:    engine.Site{Kind: engine.Entry, Library: "libc", Name: "write"},
	}))
	for range 3 {
		echo("counted\n")
	}
	must(0, link.Close())
	echo("not counted\n")

	key := binary.LittleEndian.AppendUint32(nil, 0)
	fmt.Println(must(instance.Map("calls").Lookup(key)).Sum()[0], "calls")

	instance.Close()
	must(0, job.Close())
	must(0, in.Close())
	must(0, cat.Wait())
	// Output: 3 calls
}

//go:generate clang-19 --target=bpfel -O2 -g -Wall -Werror -fdebug-compilation-dir=. -I/usr/include/x86_64-linux-gnu -c testdata/count.bpf.c -o testdata/count.bpf.o
//go:generate llvm-strip-19 --strip-debug testdata/count.bpf.o
