package config

import (
	"fmt"
	"strings"
	"time"

	"github.com/evigate/evigate/internal/problem"
)

// Duration is a duration with a unit, such as 500ms, 90s, 5m, 1h30m or 7d.
type Duration time.Duration

// UnmarshalText parses a duration. It rejects a number other than 0 without a unit, because tools differ in
// their default unit.
func (d *Duration) UnmarshalText(text []byte) error {
	s, scale := strings.ToLower(strings.ReplaceAll(string(text), " ", "")), time.Duration(1)
	if days, ok := strings.CutSuffix(s, "d"); ok && strings.Trim(days, "0123456789.") == "" {
		s, scale = days+"h", 24
	}
	parsed, err := time.ParseDuration(s)
	if err != nil || parsed < 0 || parsed*scale/scale != parsed {
		return problem.New(fmt.Sprintf("%q is not a length of time", problem.TruncateText(string(text), 60)),
			"write a number and its unit, such as 500ms, 90s, 5m or 2h")
	}
	*d = Duration(parsed * scale)
	return nil
}

// MarshalText returns the format that [Duration.UnmarshalText] parses.
func (d Duration) MarshalText() ([]byte, error) { return []byte(d.String()), nil }

// String is like [time.Duration.String], without trailing zero units.
func (d Duration) String() string {
	s := time.Duration(d).String()
	if strings.HasSuffix(s, "m0s") {
		s = strings.TrimSuffix(s, "0s")
	}
	if strings.HasSuffix(s, "h0m") {
		s = strings.TrimSuffix(s, "0m")
	}
	return s
}

// GetOrDefault returns d, or fallback if d is zero.
func (d Duration) GetOrDefault(fallback time.Duration) time.Duration {
	if d == 0 {
		return fallback
	}
	return time.Duration(d)
}
