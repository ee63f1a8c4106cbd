package backoff

import (
	"context"
	"errors"
	"net/http"
	"testing"
	"time"
)

func TestParseRetryAfter(t *testing.T) {
	now := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	for _, test := range []struct {
		retryAfter, retryAfterMS string
		expected                 time.Duration
	}{
		{"", "", 0}, {"soon", "", 0}, {"-1", "", 0}, {"NaN", "", 0}, {"0", "", time.Millisecond}, {"1.5", "", 1500 * time.Millisecond},
		{"9", "250", 250 * time.Millisecond}, {"1e300", "", 1e9 * time.Second},
		{"Tue, 01 Jan 2030 00:01:00 GMT", "", time.Minute}, {"Mon, 01 Jan 2029 00:00:00 GMT", "", time.Millisecond},
	} {
		header := http.Header{"Retry-After": {test.retryAfter}, "Retry-After-Ms": {test.retryAfterMS}}
		if delay := ParseRetryAfter(header, now); delay != test.expected {
			t.Errorf("%v gives %s, expected %s", header, delay, test.expected)
		}
	}
}

func TestSleepEndsWithItsContext(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if err := Sleep(ctx, time.Hour); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v, expected context.Canceled", err)
	}
}
