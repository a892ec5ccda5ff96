package status

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
)

func seconds(s float64) time.Duration { return time.Duration(s * float64(time.Second)) }

// span writes a duration no more exactly than a person cares for.
func span(d time.Duration) string {
	const day = 24 * time.Hour
	switch d = max(d, 0); {
	case d < 10*time.Second:
		return fmt.Sprintf("%.1fs", d.Seconds())
	case d < time.Minute:
		return fmt.Sprintf("%ds", d/time.Second)
	case d < time.Hour:
		return fmt.Sprintf("%dm%02ds", d/time.Minute, d%time.Minute/time.Second)
	case d < 2*day:
		return fmt.Sprintf("%dh%02dm", d/time.Hour, d%time.Hour/time.Minute)
	}
	return fmt.Sprintf("%dd", d/day)
}

func count(n int64, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return humanize.Comma(n) + " " + noun
}

func perSecond(rate float64) string {
	if rate > 0 && rate < 10 {
		return fmt.Sprintf("%.1f records/s", rate)
	}
	return humanize.Comma(int64(rate+0.5)) + " records/s"
}

// ranges writes sorted numbers as "0-3, 7", up to a line's worth.
func ranges(sorted []int) string {
	const most = 8
	var runs []string
	for i := 0; i < len(sorted); i++ {
		if len(runs) == most {
			return fmt.Sprintf("%s and %d more", strings.Join(runs, ", "), len(sorted)-i)
		}
		first := sorted[i]
		for i+1 < len(sorted) && sorted[i+1] == sorted[i]+1 {
			i++
		}
		run := strconv.Itoa(first)
		if sorted[i] > first {
			run += "-" + strconv.Itoa(sorted[i])
		}
		runs = append(runs, run)
	}
	return strings.Join(runs, ", ")
}

func join[T ~string](words []T) string {
	texts := make([]string, len(words))
	for i, word := range words {
		texts[i] = string(word)
	}
	return strings.Join(texts, ", ")
}
