// Package sequential contains the rules that decide while outcomes are still arriving: early stopping
// and change detection.
package sequential

import "github.com/evigate/evigate/stats"

// Progress represents Count tasks that have the same numbers of passed, failed and remaining trials.
type Progress struct{ Passes, Failures, Remaining, Count int }

// Decision is the result that the finished trials already determine.
type Decision int

// The decisions of [DecideEarlyStop].
const (
	Continue Decision = iota
	Block             // the gate fails even if every remaining trial passes
	Pass              // the gate passes even if every remaining trial fails
)

// ComputeExtremes returns the interval of [stats.ComputeMean] if every remaining trial fails, and if every one passes.
func ComputeExtremes(tasks []Progress) (worst, best stats.Interval) {
	var low, high []stats.Score
	for _, t := range tasks {
		if n := float64(t.Passes + t.Failures + t.Remaining); n > 0 {
			low = append(low, stats.Score{Value: float64(t.Passes) / n, Count: t.Count})
			high = append(high, stats.Score{Value: float64(t.Passes+t.Remaining) / n, Count: t.Count})
		}
	}
	return stats.ComputeMean(low), stats.ComputeMean(high)
}

// DecideEarlyStop determines whether the remaining trials can change whether the success rate's lower bound
// reaches threshold. If vetoed is true, the result is Block. If vetoGate is true, it is never Pass, because
// any remaining trial could trigger a veto.
func DecideEarlyStop(tasks []Progress, threshold float64, vetoGate, vetoed bool) Decision {
	worst, best := ComputeExtremes(tasks)
	switch {
	case vetoed || best.Lower < threshold:
		return Block
	case !vetoGate && worst.Lower >= threshold:
		return Pass
	default:
		return Continue
	}
}

// Monitor is the Shiryaev–Roberts detector of a fall in a success rate. While outcomes are
// independent and the rate is at least Acceptable, false alarms are on average at least Limit
// outcomes apart.
type Monitor struct {
	Acceptable, Degraded float64 // 0 < Degraded < Acceptable < 1
	Limit                float64
	Statistic            float64 // 0 initially and after an alarm
}

// NewMonitor returns a monitor for a doubling of the failure rate, or a halving of the success rate
// if that is the smaller fall, with false alarms 10,000 outcomes apart.
func NewMonitor(acceptable float64) Monitor {
	return Monitor{Acceptable: acceptable, Degraded: max(2*acceptable-1, acceptable/2), Limit: 10_000}
}

// Observe records the next scored outcome and reports whether it raises an alarm.
func (m *Monitor) Observe(verified bool) bool {
	ratio := (1 - m.Degraded) / (1 - m.Acceptable)
	if verified {
		ratio = m.Degraded / m.Acceptable
	}
	m.Statistic = (m.Statistic + 1) * ratio
	if m.Statistic < m.Limit {
		return false
	}
	m.Statistic = 0
	return true
}
