package convert_test

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"xtop/internal/testenv"
	"xtop/recorder/convert"
	"xtop/recorder/query"
)

func wantNotice(t *testing.T, s *query.Session, text string, want bool) {
	t.Helper()
	if notices := fmt.Sprint(s.Overview().Notices); strings.Contains(notices, text) != want {
		t.Errorf("want %q to be %v of %s", text, want, notices)
	}
}

func wantRefusal(t *testing.T, contents, want string) {
	t.Helper()
	if _, err := convert.Open(convert.OpenOptions{}, file(t, contents)); err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("%q: got %v, want %s", contents, err, want)
	}
}

func TestTwoCountsOnEveryLineAreNoticed(t *testing.T) {
	wantNotice(t, imported(t, "a;b 10 20\na;c 0 7\n"), "two numbers", true)
	wantNotice(t, imported(t, "a;version 2 20\na;sha256 7\n"), "two numbers", false)
}

func TestOtherPackingsAreNamed(t *testing.T) {
	wantRefusal(t, "\xfd7zXZ\x00\x00\x04", "xz -dc")
	wantRefusal(t, "BZh91AY&SY\x01\x02", "bzip2 -dc")
	wantRefusal(t, "PK\x03\x04\x14\x00", "with zip")
	wantRefusal(t, gzipped("a"+strings.Repeat("\x00", 256)+"ustar  \x00"), "with tar")
}

func TestABareArrayOfEventsNeedNotBeClosed(t *testing.T) {
	const event = `{"ph": "X", "name": "a", "ts": 1, "dur": 5}`
	for _, end := range []string{"", ",", ",\n", "]"} {
		s := imported(t, "["+event+end)
		wantPaths(t, s, query.Filter{}, map[string]int64{"a": 5000})
		wantNotice(t, s, "cut short", end != "]")
	}
	wantRefusal(t, "["+event+","+event[:20], "ends in the middle")
	wantRefusal(t, "["+event+" "+event, "line 1")
	wantRefusal(t, `{"traceEvents": [`+event, "ends in the middle")
}

func TestABackslashBeforeUIsNotAlwaysAnEscape(t *testing.T) {
	// The padding moves the name across the end of the decoder's first read.
	for padding := range 24 {
		s := imported(t, `[{"ph": "X", "ts": 1, "dur": 5,`+strings.Repeat(" ", padding)+`"name": "lib\utils\caf\u00e9"}]`)
		wantPaths(t, s, query.Filter{}, map[string]int64{"lib/utils/café": 5000})
	}
}

func TestAPipeWhoseWriterComesSecond(t *testing.T) {
	path := testenv.NamedPipe(t)
	time.AfterFunc(50*time.Millisecond, func() { _ = os.WriteFile(path, []byte("a;b 3\n"), 0o600) })
	wantPaths(t, open(t, convert.OpenOptions{}, path), query.Filter{}, map[string]int64{"a;b": 3})
}
