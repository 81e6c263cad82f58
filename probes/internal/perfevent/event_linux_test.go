package perfevent

import (
	"strings"
	"testing"
)

func TestRefusalNamesItsCause(t *testing.T) {
	for _, c := range []struct {
		paranoid string
		eperm    bool
		want     string
	}{
		{"4", false, "perf_event_paranoid is 4"},
		{"3", true, "perf_event_paranoid is 3"},
		{"2", true, "seccomp"},
		{"", true, "seccomp"},
	} {
		if got := refusal(c.paranoid, c.eperm); !strings.Contains(got, c.want) {
			t.Errorf("%+v gives %q", c, got)
		}
	}
}
