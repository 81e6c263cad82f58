package sourcetext

import (
	"slices"
	"strings"
	"testing"
	"unicode/utf8"
)

func TestLines(t *testing.T) {
	long := "a" + strings.Repeat("я", maxLine)
	got, err := Lines(strings.NewReader("\ufeffone\r\n\ttwo  \rthree\n\n" + long + "\nlast"))
	if want := []string{"one", "\ttwo", "three", "", long[:maxLine-1] + "…", "last"}; err != nil || !slices.Equal(got, want) {
		t.Errorf("got %q, %v", got, err)
	}
	for _, text := range []string{"\x7fELF\x00", strings.Repeat("\n", maxLines+1), strings.Repeat("x", maxFile+1)} {
		if lines, err := Lines(strings.NewReader(text)); err == nil || lines != nil {
			t.Errorf("%d bytes that start with %q pass for source", len(text), text[:4])
		}
	}
}

func FuzzLines(f *testing.F) {
	f.Add("a\r\nb\n" + strings.Repeat("𠮷", 70))
	f.Fuzz(func(t *testing.T, text string) {
		lines, _ := Lines(strings.NewReader(text))
		for _, line := range lines {
			if len(line) > maxLine+len("…") || strings.ContainsAny(line, "\r\n") || utf8.ValidString(text) && !utf8.ValidString(line) {
				t.Fatalf("a line is %q", line)
			}
		}
	})
}
