package ui

import (
	"bytes"
	"fmt"
	"testing"
	"time"

	uv "github.com/charmbracelet/ultraviolet"

	"xtop/internal/testenv"
	"xtop/recorder"
	"xtop/ui/internal/data"
)

// manyStacks records 100,000 different stacks, 25 frames deep, in each of two seconds whose widths all differ.
func manyStacks(b *testing.B) *script {
	job := newScript(b, "many")
	symbols := make([]recorder.Symbol, 5000)
	for i := range symbols {
		symbols[i].Name = fmt.Sprintf("at::native::(anonymous namespace)::function_%d<float, c10::Half>", i)
	}
	frames := make([]recorder.Frame, 25)
	for second := range 2 {
		for i := range 100_000 {
			// The upper frames branch unevenly and the last two are the stack's own.
			choice := 0
			for depth := range frames {
				choice = (3*choice + job.random.IntN(1+job.random.IntN(4+second)/2*(depth%2)) + 1) % len(symbols)
				frames[len(frames)-1-depth].Symbol = &symbols[choice]
			}
			frames[0].Symbol, frames[1].Symbol = &symbols[i%1000], &symbols[i/1000]
			job.Emit(&recorder.Sample{Time: job.now() + recorder.Time(i), PID: rootPID, TID: rootPID, Period: time.Millisecond, Stack: recorder.Stack{Frames: frames}})
			if i%5000 == 0 {
				_ = job.Flush()
			}
		}
		job.pass(time.Second)
	}
	return job
}

// BenchmarkFrame measures all that a 160x48 frame of a 100,000-stack profile costs on the way to the terminal:
// taking new data or a key, layout, drawing, and the renderer's comparison with the last frame. The queries that
// run beside it are measured as Load.
func BenchmarkFrame(b *testing.B) {
	s := show(b, 160, 48, Config{Session: manyStacks(b).replay()})
	m := s.model.(*model)
	s.press(":range 0 1", "enter").want("100,000 samples")
	first := m.snap
	s.press(":range 1 2", "enter")
	snapshots := []*data.Snapshot{first, m.snap}

	frame := func(name string, change func(i int)) {
		b.Run(name, func(b *testing.B) {
			var out bytes.Buffer
			renderer, cells := uv.NewTerminalRenderer(&out, []string{"TERM=xterm-256color", "COLORTERM=truecolor", "CLICOLOR_FORCE=1"}), uv.NewScreenBuffer(160, 48)
			renderer.SetFullscreen(true)
			defer testenv.ReportCPU(b)()
			for i := 0; b.Loop(); i++ {
				change(i)
				cells.Clear()
				uv.NewStyledString(m.draw().String()).Draw(cells, cells.Bounds())
				renderer.Render(cells.RenderBuffer)
				_ = renderer.Flush()
			}
			b.ReportMetric(float64(out.Len())/float64(b.N), "bytes/frame")
		})
	}
	frame("NewData", func(i int) { m.take(snapshots[i%2]) })
	frame("CursorMove", func(i int) { m.tab.Do(m.Keys.Action([]string{"down", "up"}[i%2], m.scope())) })
	s.press("/function_1", "enter")
	frame("Search", func(i int) { m.take(snapshots[i%2]) })
	b.Run("Load", func(b *testing.B) {
		defer testenv.ReportCPU(b)()
		for b.Loop() {
			m.loader.Load(first.Request, true)
		}
	})
}
