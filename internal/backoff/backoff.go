// Package backoff waits before a retry, and reads how long a server has asked to wait.
package backoff

import (
	"context"
	"net/http"
	"strconv"
	"time"
)

// Sleep returns nil once duration has elapsed, or the error of ctx if that ends first.
func Sleep(ctx context.Context, duration time.Duration) error {
	if duration <= 0 {
		return ctx.Err()
	}
	select {
	case <-time.After(duration):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// ParseRetryAfter returns the delay in Retry-After-Ms or else in Retry-After, which is a number of seconds or
// a date. It returns 0 if header has no valid delay, and otherwise at least a millisecond.
func ParseRetryAfter(header http.Header, now time.Time) time.Duration {
	const maxSeconds = 1e9 // prevents overflow
	milliseconds, err := strconv.ParseFloat(header.Get("Retry-After-Ms"), 64)
	seconds := milliseconds / 1000
	if err != nil {
		seconds, err = strconv.ParseFloat(header.Get("Retry-After"), 64)
	}
	if err == nil && seconds >= 0 {
		return max(time.Duration(min(seconds, maxSeconds)*float64(time.Second)), time.Millisecond)
	}
	if date, err := http.ParseTime(header.Get("Retry-After")); err == nil {
		return max(date.Sub(now), time.Millisecond)
	}
	return 0
}
