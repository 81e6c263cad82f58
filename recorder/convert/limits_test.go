//go:build long

package convert_test

import (
	"fmt"
	"strings"
	"testing"

	"xtop/recorder/convert"
	"xtop/recorder/query"
)

func TestLongFilesPastTheLimits(t *testing.T) {
	padding := strings.Repeat("#"+strings.Repeat("-", 1<<16)+"\n", 700)
	for want, contents := range map[string]string{
		"compressed past the limits: 200":   zstded(padding),
		"line 2 is longer than 16 MiB":      "a 1\n" + strings.Repeat("a", 17<<20),
		"line 1: a value is longer than":    `{"a": "` + strings.Repeat("a", 40<<20),
		"would take over 512 MiB of memory": "\x0a\x04\x08\x01\x10\x02" + strings.Repeat("\x12\x00", 3<<20),
	} {
		if _, err := convert.Open(convert.OpenOptions{}, file(t, contents)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

// More than the writer lets wait in memory.
func TestLongLargeFileLosesNothing(t *testing.T) {
	const lines = 150_000
	var text strings.Builder
	for i := range lines {
		fmt.Fprintf(&text, "main;f%d 3\n", i)
	}
	s := imported(t, text.String())
	if p, o := s.Profile(query.Filter{}, query.CPU), s.Overview(); p.Total != 3*lines || o.Samples != p.Total || o.Lost > 0 || o.Damaged {
		t.Errorf("got %d of %d, and %+v", p.Total, 3*lines, o)
	}
}
