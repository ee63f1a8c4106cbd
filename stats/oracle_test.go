package stats_test

import (
	"encoding/json"
	"math"
	"os"
	"slices"
	"testing"

	"github.com/evigate/evigate/internal/stats/estimator"
	"github.com/evigate/evigate/internal/stats/numeric"
	"github.com/evigate/evigate/internal/stats/sequential"
	"github.com/evigate/evigate/internal/testenv"
	"github.com/evigate/evigate/stats"
)

// vectorInput has the inputs of every function in the reference vectors.
type vectorInput struct {
	Prob, A, B, Q, Floor, Ceiling, Variance, Effect, Threshold, P0, P1, Limit float64

	X, N, C, K, TP, FN, FP, TN    int
	Level                         float64
	Kind, Weights                 string
	Scores, Differences, Outcomes [][2]float64
	Tasks                         json.RawMessage
	Table                         [][]int
	Items                         [][]float64
	Scale                         [2]float64
	VetoGate                      bool `json:"veto_gate"`
	Vetoed                        bool
}

func (in vectorInput) parseRows() (rows [][]float64) {
	_ = json.Unmarshal(in.Tasks, &rows) // a count of tasks has no rows
	return rows
}

// computeMean calls the exported function if one has the vector's level and range.
func (in vectorInput) computeMean(scores []stats.Score, low, high float64) stats.Interval {
	switch [3]float64{in.Level, low, high} {
	case [3]float64{0.95, 0, 1}:
		return stats.ComputeMean(scores)
	case [3]float64{0.95, -1, 1}:
		return stats.ComputePairedMean(scores)
	}
	return stats.ComputeMeanWithTail(scores, low, high, (1-in.Level)/2)
}

func newScores(rows [][2]float64) (scores []stats.Score) {
	for _, r := range rows {
		scores = append(scores, stats.Score{r[0], int(r[1])})
	}
	return scores
}

func newSamples(tasks [][]float64) (s estimator.Samples) {
	for _, values := range tasks {
		s.Values = append(s.Values, slices.Sorted(slices.Values(values))...)
		s.Ends = append(s.Ends, len(s.Values))
	}
	return s
}

func convertInterval(i stats.Interval) map[string]any {
	return map[string]any{"estimate": i.Estimate, "lower": i.Lower, "upper": i.Upper}
}

var vectorFunctions = map[string]func(in vectorInput) any{
	"beta_quantile": func(in vectorInput) any { return numeric.ComputeBetaQuantile(in.Prob, in.A, in.B) },
	"binomial": func(in vectorInput) any {
		return convertInterval(in.computeMean([]stats.Score{{0, in.N - in.X}, {1, in.X}}, 0, 1))
	},
	"wilson": func(in vectorInput) any {
		return convertInterval(stats.ComputeWilsonInterval(float64(in.X)/float64(in.N), float64(in.N)))
	},
	"mean_interval": func(in vectorInput) any {
		if in.Ceiling != 0 {
			return convertInterval(in.computeMean(newScores(in.Scores), in.Floor, in.Ceiling))
		}
		return convertInterval(in.computeMean(newScores(in.Scores), 0, 1))
	},
	"pass_hat_k": func(in vectorInput) any { return stats.PassHatK(in.N, in.C, in.K) },
	"pass_at_k":  func(in vectorInput) any { return stats.PassAtK(in.N, in.C, in.K) },
	"suite_pass_k": func(in vectorInput) any {
		score := map[string]func(n, c, k int) float64{"all": stats.PassHatK, "any": stats.PassAtK}[in.Kind]
		var scores []stats.Score
		excluded := 0.0
		for _, r := range in.parseRows() {
			if v := score(int(r[0]), int(r[1]), in.K); math.IsNaN(v) {
				excluded += r[2]
			} else {
				scores = append(scores, stats.Score{v, int(r[2])})
			}
		}
		got := convertInterval(stats.ComputeMean(scores))
		got["excluded"] = excluded
		return got
	},
	"paired": func(in vectorInput) any { return convertInterval(in.computeMean(newScores(in.Differences), -1, 1)) },
	"ratio": func(in vectorInput) any {
		var tasks []estimator.Pair
		for _, r := range in.parseRows() {
			tasks = append(tasks, estimator.Pair{Y: r[0], X: r[1], Count: int(r[2])})
		}
		return convertInterval(estimator.ComputeRatio(tasks))
	},
	"cost_per_success": func(in vectorInput) any {
		var tasks []estimator.Pair
		maxCount := 0.0
		for _, r := range in.parseRows() {
			tasks, maxCount = append(tasks, estimator.Pair{Y: r[0], X: r[1], Count: int(r[3])}), max(maxCount, r[2])
		}
		return convertInterval(estimator.ComputeCostPerUnit(tasks, maxCount))
	},
	"zero_upper": func(in vectorInput) any { return stats.ZeroUpper(in.N) },
	"quantile": func(in vectorInput) any {
		return convertInterval(estimator.ComputeQuantiles(newSamples(in.parseRows()), in.Q)[0])
	},
	"kappa": func(in vectorInput) any {
		return convertInterval(stats.ComputeKappa(expandToTasks(in.Table, 1), len(in.Table), map[string]stats.Weights{"linear": stats.Linear, "quadratic": stats.Quadratic}[in.Weights]))
	},
	"krippendorff": func(in vectorInput) any {
		return convertInterval(estimator.ComputeKrippendorffAlpha(slices.Collect(slices.Chunk(in.Items, 1)), in.Scale[1]-in.Scale[0]))
	},
	"judge_corrected": func(in vectorInput) any {
		return convertInterval(estimator.CorrectPassRate(stats.ComputeMean(newScores(in.Scores)), stats.Binomial(in.TP, in.TP+in.FN), stats.Binomial(in.FP, in.FP+in.TN)))
	},
	"mde": func(in vectorInput) any {
		var tasks int
		_ = json.Unmarshal(in.Tasks, &tasks) // 0 fails the comparison
		return stats.ComputeDetectableEffect(tasks, in.Variance)
	},
	"tasks_needed": func(in vectorInput) any { return float64(stats.ComputeTasksForEffect(in.Effect, in.Variance)) },
	"curtail": func(in vectorInput) any {
		var tasks []sequential.Progress
		for _, r := range in.parseRows() {
			tasks = append(tasks, sequential.Progress{Passes: int(r[0]), Failures: int(r[1]), Remaining: int(r[2]), Count: int(r[3])})
		}
		names := map[sequential.Decision]string{sequential.Continue: "continue", sequential.Block: "block", sequential.Pass: "pass"}
		return names[sequential.DecideEarlyStop(tasks, in.Threshold, in.VetoGate, in.Vetoed)]
	},
	"monitor": func(in vectorInput) any {
		m := sequential.Monitor{Acceptable: in.P0, Degraded: in.P1, Limit: in.Limit}
		alarms, position := []any{}, 0.0
		for _, run := range in.Outcomes {
			for range int(run[1]) {
				position++
				if m.Observe(run[0] == 1) {
					alarms = append(alarms, position)
				}
			}
		}
		return map[string]any{"alarms": alarms, "statistic": m.Statistic}
	},
}

func isClose(got, expected float64) bool {
	return got == expected || math.Abs(got-expected) <= 1e-10+1e-8*math.Abs(expected) && !math.IsInf(expected, 0)
}

func matchesExpected(got, expected any) bool {
	switch expectedValue := expected.(type) {
	case nil:
		if m, ok := got.(map[string]any); ok {
			return matchesExpected(m["estimate"], nil) && matchesExpected(m["lower"], nil) && matchesExpected(m["upper"], nil)
		}
		return math.IsNaN(got.(float64))
	case float64:
		return isClose(got.(float64), expectedValue)
	case []any:
		return slices.EqualFunc(got.([]any), expectedValue, matchesExpected)
	case map[string]any:
		for key, value := range expectedValue {
			if !matchesExpected(got.(map[string]any)[key], value) {
				return false
			}
		}
		return true
	default:
		return got == expectedValue || expectedValue == "inf" && got == math.Inf(1)
	}
}

func TestReferenceVectors(t *testing.T) {
	data, err := os.ReadFile(testenv.RequireSharedPath(t, "statistics", "oracle.json"))
	if err != nil {
		t.Fatal(err)
	}
	var oracle struct {
		Vectors []struct {
			ID, Function string
			Input        vectorInput
			Expected     any
		}
	}
	if err := json.Unmarshal(data, &oracle); err != nil || len(oracle.Vectors) == 0 {
		t.Fatalf("%d vectors: %v", len(oracle.Vectors), err)
	}
	for _, v := range oracle.Vectors {
		if v.Input.Level == 0 {
			v.Input.Level = 0.95
		}
		compute, ok := vectorFunctions[v.Function]
		if !ok {
			t.Errorf("%s: no function %s", v.ID, v.Function)
		} else if got := compute(v.Input); !matchesExpected(got, v.Expected) {
			t.Errorf("%s: got %v, expected %v", v.ID, got, v.Expected)
		}
	}
}
