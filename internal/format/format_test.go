package format

import (
	"math"
	"strings"
	"testing"
	"time"
	"unicode/utf8"
)

func TestUnits(t *testing.T) {
	for _, c := range [][2]string{
		{Duration(0), "0 ns"}, {Duration(850), "850 ns"}, {Duration(4140), "4.1 µs"}, {Duration(9960), "10 µs"},
		{Duration(999_600), "1.0 ms"}, {Duration(-38 * time.Microsecond), "-38 µs"}, {Duration(30 * time.Second), "30 s"},
		{Duration(time.Hour), "60 min"}, {Duration(72 * time.Hour), "72 h"},
		{Bytes(512), "512 B"}, {Bytes(1023), "1.0 KiB"}, {Bytes(18 << 20), "18 MiB"}, {Bytes(math.MaxInt64), "8.0 EiB"},
		{Count(999), "999"}, {Count(1234567), "1,234,567"}, {Count(-123456), "-123,456"},
		{Plural(1, "sample"), "1 sample"}, {Plural(2, "launch"), "2 launches"}, {Plural(0, "sample"), "0 samples"},
		{Rate(0), "0"}, {Rate(0.001), "<0.01"}, {Rate(0.25), "0.25"}, {Rate(4.5), "4.5"}, {Rate(1840.2), "1,840"},
		{Percent(19, 100), "19.0%"}, {Percent(0, 0), "n/a"},
		{Clock(42 * time.Second), "00:42"}, {Clock(3852 * time.Second), "1:04:12"}, {Clock(-1), "00:00"},
	} {
		if c[0] != c[1] {
			t.Errorf("got %q, want %q", c[0], c[1])
		}
	}
}

func TestParseClock(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"4:12": 252 * time.Second, "1:00:00.5": time.Hour + time.Second/2, "90": 90 * time.Second, "1m30s": 90 * time.Second, "0": 0,
	} {
		if got, err := ParseClock(text); got != want || err != nil {
			t.Errorf("%q gives %v, %v; want %v", text, got, err, want)
		}
	}
	for _, text := range []string{"", "-1s", "-1", "1:", "1:2:3:4", "NaN", "1e30", "99999999999999999999", "soon"} {
		if got, err := ParseClock(text); err == nil {
			t.Errorf("%q gives %v, want an error", text, got)
		}
	}
}

func TestText(t *testing.T) {
	for text, want := range map[string]string{
		"обработка 関数 𝔣 \ufffd": "обработка 関数 𝔣 \ufffd",
		"a\n\x1b[2J\t":          `a\n\x1b[2J\t`,
		"half \xe9\x96":         `half \xe9\x96`,
		"\u009b\u202e\u2028":    `\u009b\u202e\u2028`,
	} {
		if got := Text(text); got != want {
			t.Errorf("%q gives %q, want %q", text, got, want)
		}
	}
}

func FuzzText(f *testing.F) {
	f.Add("4:12\x1b\xff\u202e")
	f.Fuzz(func(t *testing.T, text string) {
		if got := Text(text); !utf8.ValidString(got) || strings.ContainsFunc(got, steersTerminal) || Text(got) != got {
			t.Errorf("%q gives %q", text, got)
		}
		if d, err := ParseClock(text); err == nil && d < 0 {
			t.Errorf("%q is %v", text, d)
		}
	})
}
