package site

import (
	"bytes"
	"os"
	"testing"

	"xtop/internal/elffile"
	"xtop/internal/symbols"
	"xtop/internal/testenv"
)

// FuzzFile changes a few bytes of a real file, anywhere: in its code, its tables or its notes.
func FuzzFile(f *testing.F) {
	image := check(os.ReadFile(buildShapes(f, "-Wl,-z,noseparate-code")))
	goImage := check(os.ReadFile(testenv.Tool(f, "gofmt")))
	for at := 0; at < len(image); at += len(image) / 16 {
		f.Add(false, uint32(at), []byte{0xff, 0xe0, 0xeb, 0xfd})
	}
	f.Add(true, uint32(len(goImage)/2), []byte{0xff})
	f.Fuzz(func(t *testing.T, golang bool, at uint32, change []byte) {
		damaged := bytes.Clone(image)
		if golang {
			damaged = bytes.Clone(goImage)
		}
		copy(damaged[int(at)%len(damaged):], change)
		e, err := elffile.New(bytes.NewReader(damaged))
		if err != nil {
			return
		}
		file, err := New(e, symbols.Options{})
		if err != nil {
			return
		}
		var points []Point
		for _, name := range []string{"table", "split", "catches", "shared_return", "makes_room", "conditional_tail", "shop::twice", "f@V", "main.main"} {
			found, _ := file.Find(name, nil)
			for _, fn := range found {
				if _, err := file.Entry(fn); err == nil {
					points = append(points, pointsOf(file, fn)...)
				}
			}
		}
		markers, _ := file.Markers()
		for _, m := range markers {
			_, _ = m.Spec(specSize, 0)
			points = append(points, m.Point)
		}
		calls, _ := file.Syscalls()
		points = append(points, syscallPoints(calls)...)
		writesOnlyCode(t, file, points)
	})
}

func writesOnlyCode(t *testing.T, file *File, points []Point) {
	for _, p := range file.Plan(points).Patches {
		code, err := p.Build(0, p.Window(0).Start, func(Point, uint64) []byte { return nil })
		if err != nil {
			continue
		}
		for _, w := range code.Writes {
			if len(w.Old) != len(w.New) || !file.isCode(w.Addr) || !file.isCode(w.Addr+uint64(len(w.New))-1) {
				t.Fatalf("the write %+v is not within code", w)
			}
		}
	}
}
