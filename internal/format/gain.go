package format

import (
	"fmt"
	"math"
	"strings"
)

// Gain gives a change, where 0.18 is 18%, with its sign: "+18%", "-0.4%".
func Gain(change float64) string { return points(change) + "%" }

// GainInterval gives the bounds of a change in percentage points: "+15 to +21".
func GainInterval(low, high float64) string { return points(low) + " to " + points(high) }

func points(change float64) string {
	if math.Abs(change) >= 0.0995 {
		return fmt.Sprintf("%+.0f", 100*change)
	}
	return strings.Replace(fmt.Sprintf("%+.1f", 100*change), "-0.0", "+0.0", 1)
}
