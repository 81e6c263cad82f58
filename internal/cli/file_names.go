package cli

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
	"unicode"
)

// defaultFileName gives "xtop-<name>-<time>" and the extension.
func defaultFileName(name, extension string) string { return unusedPath(timedStem(name), extension) }

func timedStem(name string) string {
	return "xtop-" + safeName(name) + time.Now().Format("-20060102-150405")
}

// safeName keeps little of a name that the target or another host chose.
func safeName(name string) string {
	safe := []rune(strings.Map(func(r rune) rune {
		if unicode.IsLetter(r) || unicode.IsDigit(r) || strings.ContainsRune("-_.", r) {
			return r
		}
		return '_'
	}, filepath.Base(name)))
	if len(safe) > 40 { // a pod's name differs from its siblings' at the end
		safe = slices.Delete(safe, 30, len(safe)-10)
	}
	return string(safe)
}

func unusedPath(stem, extension string) string {
	if _, err := os.Lstat(stem + extension); err == nil { // recorders that start together
		return fmt.Sprintf("%s-%d%s", stem, os.Getpid(), extension)
	}
	return stem + extension
}
