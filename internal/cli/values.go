package cli

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"xtop/internal/format"
)

// A value is a flag that checks its text as it is set.
type value struct {
	kind, text string
	given      []string // every text since the default
	set        func(text string) error
}

func (v *value) String() string { return v.text }
func (v *value) Type() string   { return v.kind }

// GetSlice has the name of the method that pflag's own repeatable flags have.
func (v *value) GetSlice() []string { return v.given }

func (v *value) Set(text string) error {
	v.text, v.given = text, append(v.given, text)
	return v.set(text)
}

// parsed returns a flag that stores what parse makes of its text, and stores the default, if there is one, at once.
func parsed[T any](into *T, kind, fallback string, parse func(string) (T, error)) *value {
	v := &value{kind: kind, set: func(text string) (err error) {
		*into, err = parse(text)
		return err
	}}
	if fallback != "" {
		if err := v.Set(fallback); err != nil {
			panic("BUG: the default of a flag is invalid: " + err.Error())
		}
		v.given = nil
	}
	return v
}

// list returns a flag that takes items between commas, and may be repeated.
func list[T any](into *[]T, parse func(string) (T, error)) *value {
	return &value{kind: "LIST", set: func(text string) error {
		for item := range strings.SplitSeq(text, ",") {
			parsed, err := parse(strings.TrimSpace(item))
			if err != nil {
				return err
			}
			*into = append(*into, parsed)
		}
		return nil
	}}
}

// choiceFlag adds a flag that takes one of choices.
func choiceFlag(cmd *cobra.Command, into *string, name, fallback, help string, choices []string) {
	cmd.Flags().Var(parsed(into, "NAME", fallback, oneOf(choices)), name, help+": "+strings.Join(choices, ", "))
	completeWith(cmd, name, choices)
}

func oneOf(choices []string) func(string) (string, error) {
	return func(text string) (string, error) {
		if slices.Contains(choices, text) {
			return text, nil
		}
		return "", fmt.Errorf("the choices are %s", strings.Join(choices, ", "))
	}
}

func between(least, most int) func(string) (int, error) {
	return func(text string) (int, error) {
		n, err := strconv.Atoi(text)
		if err != nil || n < least || n > most {
			return 0, fmt.Errorf("want a whole number from %d to %d", least, most)
		}
		return n, nil
	}
}

// parsePercent reads "3" or "3%" as 0.03.
func parsePercent(text string) (float64, error) {
	percent, err := strconv.ParseFloat(strings.TrimSuffix(text, "%"), 64)
	if err == nil && percent >= 0.01 && percent <= 100 {
		return percent / 100, nil
	}
	return 0, errors.New("want a percentage from 0.01 to 100")
}

const smallestMaxSize = 1 << 20

var sizePattern = regexp.MustCompile(`(?i)^(\d+(?:\.\d+)?) ?(?:([kmgt])i?)?b?$`)

// parseSize reads "512M", "2GiB" or a number of bytes. Every unit is a power of 1024.
func parseSize(text string) (int64, error) {
	if match := sizePattern.FindStringSubmatch(text); match != nil {
		size, _ := strconv.ParseFloat(match[1], 64) // too large a number comes back as infinity
		if unit := strings.ToLower(match[2]); unit != "" {
			size *= math.Pow(1024, float64(1+strings.Index("kmgt", unit)))
		}
		if size >= smallestMaxSize && size < math.MaxInt64/4 {
			return int64(size), nil
		}
	}
	return 0, errors.New("want a size of at least 1M, such as 512M or 2G")
}

// parseSpan reads a length of time, spelled as a position in a recording is.
func parseSpan(text string) (time.Duration, error) {
	span, err := format.ParseClock(text)
	if err != nil || span <= 0 {
		return 0, errors.New("want a time above zero, such as 30s, 5m or 1:30")
	}
	return span, nil
}
