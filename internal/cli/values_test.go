package cli

import "testing"

func TestParseSize(t *testing.T) {
	for text, want := range map[string]int64{
		"1048576": 1 << 20, "512M": 512 << 20, "2GiB": 2 << 30, "1.5 gb": 3 << 29, "2048k": 2 << 20, "1T": 1 << 40,
		"": 0, "1": 0, "-1G": 0, "G": 0, "1e9": 0, "5X": 0, "99999999999T": 0,
	} {
		if got, err := parseSize(text); got != want || (err != nil) != (want == 0) {
			t.Errorf("parseSize(%q) = %d, %v; want %d", text, got, err, want)
		}
	}
}

func TestParsePercent(t *testing.T) {
	for text, want := range map[string]float64{"3": 0.03, "0.5%": 0.005, "100": 1, "0": 0, "101": 0, "NaN": 0, "Inf": 0, "": 0} {
		if got, err := parsePercent(text); got != want || (err != nil) != (want == 0) {
			t.Errorf("parsePercent(%q) = %v, %v; want %v", text, got, err, want)
		}
	}
}

func FuzzFlagValues(f *testing.F) {
	for _, seed := range []string{"512M", "3%", "1:30", "1m30s", "1e400"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if size, err := parseSize(text); err == nil && size < smallestMaxSize {
			t.Errorf("parseSize(%q) = %d", text, size)
		}
		if share, err := parsePercent(text); err == nil && (!(share > 0) || share > 1) {
			t.Errorf("parsePercent(%q) = %v", text, share)
		}
		if span, err := parseSpan(text); err == nil && span <= 0 {
			t.Errorf("parseSpan(%q) = %v", text, span)
		}
	})
}
