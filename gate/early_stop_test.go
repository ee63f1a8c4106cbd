package gate

import (
	"testing"

	"github.com/evigate/evigate/internal/stats/sequential"
	"github.com/evigate/evigate/metric"
)

func TestMinimumIsUnreachableOnlyAfterEnoughFailures(t *testing.T) {
	for _, c := range []struct {
		failedTasks int
		on          string
		method      metric.Method
		expected    bool
	}{
		{20, "value", metric.Normal, false},
		{21, "value", metric.Normal, true},
		{0, "", metric.DefaultInterval, false},
		{50, "", metric.DefaultInterval, true},
		{50, "", metric.Normal, false},
	} {
		groups := []sequential.Progress{{Remaining: 1, Count: 100 - c.failedTasks}, {Failures: 1, Count: c.failedTasks}}
		if got := (Threshold{Min: new(0.8), On: c.on}).IsUnreachable(groups, c.method); got != c.expected {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}
