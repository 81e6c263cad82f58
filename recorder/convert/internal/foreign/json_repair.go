package foreign

import (
	"bufio"
	"strings"
)

// A repairer mends, without moving a byte, what torch.profiler writes and JSON forbids. inf and nan become empty strings,
// and within a string a control character becomes a space and the backslash of a Windows path a slash.
type repairer struct {
	source            *bufio.Reader
	inString, escaped bool
	wordLength        int // so far, of the word that is being replaced
}

// A lookahead holds the bytes after one, enough for the rest of \uXXXX, and zeros past the end.
type lookahead [5]byte

// suspect tells the bytes that need a look, outside a string and inside.
var suspect = func() (tables [2][256]bool) {
	for c := range 256 {
		tables[0][c] = strings.ContainsRune(`"-iInN`, rune(c))
		tables[1][c] = c < ' ' || c == '"' || c == '\\'
	}
	return tables
}()

func (r *repairer) Read(b []byte) (int, error) {
	n, err := r.source.Read(b)
	b = b[:n]
	after := func(i int) (next lookahead) {
		if have := copy(next[:], b[i+1:]); have < len(next) {
			more, _ := r.source.Peek(len(next) - have)
			copy(next[have:], more)
		}
		return next
	}
	for i := 0; i < n; i++ {
		switch {
		case r.escaped:
			r.escaped = false
		case r.wordLength > 0 && 'a' <= b[i]|0x20 && b[i]|0x20 <= 'z':
			b[i] = `" `[min(r.wordLength-1, 1)]
			r.wordLength++
		case r.inString:
			if i = skipHarmless(b, i, &suspect[1]); i < n {
				r.inside(&b[i], after(i))
			}
		default:
			r.wordLength = 0
			if i = skipHarmless(b, i, &suspect[0]); i < n {
				r.outside(&b[i], after(i)[0])
			}
		}
	}
	return n, err
}

func skipHarmless(b []byte, i int, suspect *[256]bool) int {
	for i < len(b) && !suspect[b[i]] {
		i++
	}
	return i
}

func (r *repairer) inside(c *byte, next lookahead) {
	switch {
	case *c == '"':
		r.inString = false
	case *c != '\\':
		*c = ' '
	case strings.IndexByte(`"\/bfnrt`, next[0]) >= 0, next[0] == 'u' && strings.Trim(string(next[1:]), "0123456789abcdefABCDEF") == "":
		r.escaped = true
	default:
		*c = '/'
	}
}

func (r *repairer) outside(c *byte, next byte) {
	switch start := string([]byte{*c | 0x20, next | 0x20}); {
	case *c == '"':
		r.inString = true
	case start == "in", start == "na", start == "-i", start == "-n":
		*c, r.wordLength = '"', 1
	}
}
