// Package format turns numbers and a target's text into what xtop prints, so that the screen and reports agree.
package format

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"
)

// Unknown stands for a value that could not be read. It is never shown as 0.
const Unknown = "n/a"

// Duration gives d to two or three digits: "850 ns", "4.1 µs", "212 µs", "2.9 ms", "30 s".
func Duration(d time.Duration) string {
	if d.Abs() >= 1000*time.Second {
		return scaled(d.Minutes(), 60, "min", "h")
	}
	return scaled(float64(d), 1000, "ns", "µs", "ms", "s")
}

// Bytes gives n in binary units: "512 B", "9.1 GiB", "18 MiB".
func Bytes(n int64) string {
	return scaled(float64(n), 1024, "B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB")
}

func scaled(v, step float64, units ...string) string {
	unit := 0
	for ; math.Abs(v) >= 999.5 && unit < len(units)-1; unit++ {
		v /= step
	}
	decimals := 0
	if unit > 0 && math.Abs(v) < 9.95 {
		decimals = 1
	}
	return strconv.FormatFloat(v, 'f', decimals, 64) + " " + units[unit]
}

// Count gives n with its thousands apart: "12,236".
func Count(n int64) string {
	digits := strconv.FormatInt(n, 10)
	for i := len(digits) - 3; i > 0 && digits[i-1] != '-'; i -= 3 {
		digits = digits[:i] + "," + digits[i:]
	}
	return digits
}

// Plural gives a count with its noun: "1 sample", "12,236 samples", "2 launches".
func Plural(n int64, noun string) string {
	switch {
	case n == 1:
	case strings.HasSuffix(noun, "ch"), strings.HasSuffix(noun, "s"):
		noun += "es"
	default:
		noun += "s"
	}
	return Count(n) + " " + noun
}

// Rate gives a number of events a second: "0.25", "4.5", "1,840".
func Rate(perSecond float64) string {
	switch {
	case perSecond == 0 || perSecond >= 9.95:
		return Count(int64(math.Round(perSecond)))
	case perSecond >= 0.995:
		return fmt.Sprintf("%.1f", perSecond)
	case perSecond >= 0.005:
		return fmt.Sprintf("%.2f", perSecond)
	}
	return "<0.01"
}

// Percent gives part as a share of whole: "19.0%", or Unknown when whole is 0.
func Percent(part, whole int64) string {
	if whole == 0 {
		return Unknown
	}
	return fmt.Sprintf("%.1f%%", 100*float64(part)/float64(whole))
}

// Clock gives a position in a session: "00:42", "1:04:12".
func Clock(d time.Duration) string {
	s := int64(max(0, d) / time.Second)
	if s >= 3600 {
		return fmt.Sprintf("%d:%02d:%02d", s/3600, s/60%60, s%60)
	}
	return fmt.Sprintf("%02d:%02d", s/60, s%60)
}

// ParseClock reads a position in a session: "4:12", "1:04:12.5", "90" (seconds) or "1m30s".
func ParseClock(text string) (time.Duration, error) {
	if d, err := time.ParseDuration(text); err == nil && d >= 0 {
		return d, nil
	}
	fields := strings.Split(text, ":")
	seconds := 0.0
	for _, field := range fields {
		v, err := strconv.ParseFloat(field, 64)
		seconds = seconds*60 + v
		if err != nil || len(fields) > 3 || strings.Trim(field, "0123456789.") != "" || seconds > 1e9 {
			return 0, fmt.Errorf("%q is not a time: write 4:12, 90 or 1m30s", text)
		}
	}
	return time.Duration(math.Round(seconds * float64(time.Second))), nil
}
