package jit

import (
	"path"
	"regexp"
	"strconv"
	"strings"

	"xtop/recorder"
)

const maxName = 4 << 10

var (
	// V8 writes "JS:*fib /app/a.js:3:13". The mark is the tier, and the tag has had several spellings.
	v8Function = regexp.MustCompile(`^(?:JS|LazyCompile|Function|InterpretedFunction|Script|Eval):[~^+*]{0,2}'?(.*)$`)
	v8Place    = regexp.MustCompile(`^(.*?) ((?:/|[a-z]+:|\[|evalmachine).*?|):(\d+)(?::\d+)?$`)
	// HotSpot writes "long java.util.Random.next(int)".
	javaMethod = regexp.MustCompile(`^[^ (]+ ([^ (]+\.[^ (.]+)\([^()]*\)$`)
)

// symbolOf makes one name of the versions that a runtime compiles of a function, and takes its place out of the name.
func symbolOf(text string) *recorder.Symbol {
	if len(text) > maxName {
		text = strings.ToValidUTF8(text[:maxName], "") + "…"
	}
	s := &recorder.Symbol{Kind: recorder.FrameNative, Name: text}
	if m := v8Function.FindStringSubmatch(text); m != nil {
		s.Name = m[1]
		if place := v8Place.FindStringSubmatch(m[1]); place != nil {
			s.Name, s.File = place[1], sourcePath(place[2])
			s.Line, _ = strconv.Atoi(place[3])
		}
		if s.Name = strings.TrimSpace(s.Name); s.Name == "" {
			s.Name = anonymous(s.File, s.Line)
		}
	} else if m := javaMethod.FindStringSubmatch(text); m != nil {
		s.Name = m[1]
	}
	s.Name, s.File = strings.Clone(s.Name), strings.Clone(s.File) // a part would keep all of text in memory
	return s
}

func anonymous(file string, line int) string {
	if file == "" {
		return "(anonymous)"
	}
	return "(anonymous " + path.Base(file) + ":" + strconv.Itoa(line) + ")"
}

// sourcePath makes a path of the URL by which Node knows an ES module.
func sourcePath(name string) string { return strings.TrimPrefix(name, "file://") }
