package sequential

import (
	"math/rand/v2"
	"testing"
)

func TestMeanFalseAlarmIntervalExceedsLimit(t *testing.T) {
	const outcomes = 3_000_000
	r, m, alarms := rand.New(rand.NewPCG(6, 6)), NewMonitor(0.95), 0
	for range outcomes {
		if m.Observe(r.Float64() < 0.95) {
			alarms++
		}
	}
	if alarms == 0 || float64(outcomes/alarms) < m.Limit {
		t.Errorf("%d alarms in %d outcomes", alarms, outcomes)
	}
}
