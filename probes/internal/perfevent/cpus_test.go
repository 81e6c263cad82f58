package perfevent

import (
	"slices"
	"testing"
)

func TestParseCPUs(t *testing.T) {
	for text, want := range map[string][]int{"0\n": {0}, "0-2,5,7-8\n": {0, 1, 2, 5, 7, 8}, "": nil, "3-1": nil, "1,1": nil, "0-99999999": nil} {
		if got, err := parseCPUs(text); !slices.Equal(got, want) || (err == nil) != (want != nil) {
			t.Errorf("%q gives %v, %v; want %v", text, got, err, want)
		}
	}
}

func FuzzParseCPUs(f *testing.F) {
	f.Add("0-3,8")
	f.Fuzz(func(t *testing.T, text string) {
		if cpus, _ := parseCPUs(text); !slices.IsSorted(cpus) || len(cpus) > maxCPU {
			t.Errorf("%q gives %v", text, cpus)
		}
	})
}
