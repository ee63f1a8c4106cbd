package gate_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/gate"
	"github.com/evigate/evigate/internal/recordops"
	"github.com/evigate/evigate/metric"
)

// buildJudgedTrial returns a record with a code check and a blocking judge.
func buildJudgedTrial(variant string, task int, code, judge bool) *evidence.Record {
	state := map[bool]evidence.State{true: evidence.Verified, false: evidence.Failed}
	return &evidence.Record{Run: "r", Variant: variant, Task: fmt.Sprint(task), Checks: []evidence.Check{
		{Name: "code", State: state[code]},
		{Name: "j", State: state[judge], Judge: &evidence.Judgement{Model: "m", Pin: "pin"}},
	}}
}

// buildCalibrations returns the single and joint calibrations of that judge, with one task for each item.
func buildCalibrations(c evidence.Confusion, at string) []evidence.Calibration {
	tasks := slices.Concat(slices.Repeat([]evidence.Confusion{{TruePass: 1}}, c.TruePass), slices.Repeat([]evidence.Confusion{{FalseFail: 1}}, c.FalseFail),
		slices.Repeat([]evidence.Confusion{{FalsePass: 1}}, c.FalsePass), slices.Repeat([]evidence.Confusion{{TrueFail: 1}}, c.TrueFail))
	return []evidence.Calibration{{Judge: "j", Pin: "pin", At: at, Tasks: tasks}, {Joint: true, Pin: recordops.ComputeJointPin([]string{"pin"}), At: at, Tasks: tasks}}
}

func evaluateJudgedTrials(t *testing.T, policy gate.Policy, trials []*evidence.Record, calibrations []evidence.Calibration) *gate.Variant {
	t.Helper()
	options, err := policy.Options()
	if err != nil {
		t.Fatal(err)
	}
	collector := metric.NewCollector(options)
	sink := collector.Sink()
	err = sink.Run(&evidence.Run{Run: "r", Calibrations: calibrations}, evidence.Origin{File: "f"})
	for i := 0; err == nil && i < len(trials); i++ {
		err = sink.Record(trials[i], evidence.Origin{File: "f", Line: i + 1})
	}
	if err != nil {
		t.Fatal(err)
	}
	set, err := collector.Settle()
	if err != nil {
		t.Fatal(err)
	}
	result, err := gate.Evaluate(gate.Request{Evidence: set, Policy: policy})
	if err != nil {
		t.Fatal(err)
	}
	return result.Deciding()
}

func buildMinimumPolicy() gate.Policy {
	return gate.Policy{Gates: map[string]gate.Threshold{"task_success": {Min: new(0.8)}}}
}

func TestJudgedVerdicts(t *testing.T) {
	const earlier, later = "2026-01-01T00:00:00Z", "2026-01-01T00:00:00.5Z"
	good, poor := evidence.Confusion{TruePass: 30, TrueFail: 30}, evidence.Confusion{TruePass: 30, FalsePass: 20, TrueFail: 10}
	for name, c := range map[string]struct {
		codeFails, judgeFails int
		calibrations          []evidence.Calibration
		expected              gate.Verdict
	}{
		"unknown judge passes":  {0, 0, nil, gate.Inconclusive},
		"unknown judge fails":   {0, 30, nil, gate.Inconclusive},
		"code fails regardless": {30, 35, nil, gate.Fail},
		"good judge passes":     {0, 0, buildCalibrations(good, earlier), gate.Pass},
		"good judge fails":      {0, 30, buildCalibrations(good, earlier), gate.Fail},
		"only passes labelled":  {0, 0, buildCalibrations(evidence.Confusion{TruePass: 500}, earlier), gate.Inconclusive},
		"too few labels":        {0, 0, buildCalibrations(evidence.Confusion{TruePass: 3, TrueFail: 3}, earlier), gate.Inconclusive},
		"no labels":             {0, 0, buildCalibrations(evidence.Confusion{}, earlier), gate.Inconclusive},
		"the newer is poor":     {0, 0, append(buildCalibrations(poor, later), buildCalibrations(good, earlier)...), gate.Inconclusive},
		"the newer is good":     {0, 0, append(buildCalibrations(poor, earlier), buildCalibrations(good, later)...), gate.Pass},
	} {
		var trials []*evidence.Record
		for i := range 40 {
			trials = append(trials, buildJudgedTrial("v", i, i >= c.codeFails, i >= c.judgeFails))
		}
		if got := evaluateJudgedTrials(t, buildMinimumPolicy(), trials, c.calibrations); got.Verdict != c.expected {
			t.Errorf("%s: %s, expected %s", name, got.Verdict, c.expected)
		}
	}
}

func TestNonBlockingJudgeIsGatedOnlyIfRead(t *testing.T) {
	for read, expected := range map[bool]gate.Verdict{false: gate.Pass, true: gate.Inconclusive} {
		var trials []*evidence.Record
		for i := range 40 {
			r := buildJudgedTrial("v", i, true, true)
			r.Checks[1].Blocking = new(false)
			if read {
				r.Checks[1].Judge.ReadBy = []string{"a rule"}
			}
			trials = append(trials, r)
		}
		if got := evaluateJudgedTrials(t, buildMinimumPolicy(), trials, nil); got.Verdict != expected {
			t.Errorf("read %v: %s, expected %s", read, got.Verdict, expected)
		}
	}
}

func TestBaselineWithDifferentJudgeIsInconclusive(t *testing.T) {
	var trials []*evidence.Record
	for i := range 60 {
		old := buildJudgedTrial("old", i, true, true)
		old.Checks[1].Judge.Pin = "harsher"
		trials = append(trials, old, buildJudgedTrial("new", i, true, true))
	}
	policy := gate.Policy{Baseline: "old", Gates: map[string]gate.Threshold{"task_success": {MaxDrop: new(0.2)}}}
	got := evaluateJudgedTrials(t, policy, trials, buildCalibrations(evidence.Confusion{TruePass: 30, TrueFail: 30}, ""))
	if got.Verdict != gate.Inconclusive || !strings.Contains(got.Blocker().Reason, "another judge") {
		t.Errorf("%s: %+v", got.Verdict, got.Blocker())
	}
}

// Code fails 20 of 100. The judge, which finds 90% of good work and passes 20% of bad, passes 58 of
// the other 80: (58/80 - 0.2) / (0.9 - 0.2) = 0.75 of those, and 0.6 of all.
func TestCorrectedSuccessCorrectsOnlyWhatJudgesDecided(t *testing.T) {
	var trials []*evidence.Record
	for i := range 100 {
		trials = append(trials, buildJudgedTrial("v", i, i >= 20, i < 78))
	}
	record := buildCalibrations(evidence.Confusion{TruePass: 90, FalseFail: 10, FalsePass: 20, TrueFail: 80}, "")
	v := evaluateJudgedTrials(t, buildMinimumPolicy(), trials, record).Metrics["judge_corrected_success"]
	if !(math.Abs(float64(v.Value)-0.6) < 1e-12 && v.Lower < 0.5 && v.Upper > 0.7) {
		t.Errorf("%v (%v to %v)", v.Value, v.Lower, v.Upper)
	}
}

func TestCorrectedSuccessLowerBoundHasCoverage(t *testing.T) {
	if testing.Short() {
		t.Skip("simulation")
	}
	const samples, code, good, sensitivity, falsePass = 300, 0.9, 0.7, 0.95, 0.3
	random := rand.New(rand.NewPCG(3, 4))
	errs := 0
	for range samples {
		var c evidence.Confusion
		var trials []*evidence.Record
		for i := range 60 {
			*map[bool]*int{true: &c.TruePass, false: &c.FalseFail}[random.Float64() < sensitivity]++
			*map[bool]*int{true: &c.FalsePass, false: &c.TrueFail}[random.Float64() < falsePass]++
			passes := random.Float64() < good*sensitivity+(1-good)*falsePass
			trials = append(trials, buildJudgedTrial("v", i, random.Float64() < code, passes))
		}
		if evaluateJudgedTrials(t, buildMinimumPolicy(), trials, buildCalibrations(c, "")).Metrics["judge_corrected_success"].Lower > code*good {
			errs++
		}
	}
	if errs > samples/40 {
		t.Errorf("the lower end is above the true rate in %d of %d samples", errs, samples)
	}
}

func TestSliceFailureIsIndependentOfJudge(t *testing.T) {
	var trials []*evidence.Record
	for task := range 80 {
		r := buildJudgedTrial("v", task, task < 40, false)
		r.Tags = map[string]string{"cause": map[bool]string{true: "judge", false: "code"}[task < 40]}
		trials = append(trials, r)
	}
	policy := gate.Policy{Gates: map[string]gate.Threshold{"task_success[cause]": {Min: new(0.4)}}}
	got := map[string]gate.Verdict{}
	for _, g := range evaluateJudgedTrials(t, policy, trials, nil).Gates {
		got[g.Slice.Value] = g.Result
	}
	if got["code"] != gate.Fail || got["judge"] != gate.Inconclusive {
		t.Errorf("got %v, expected a fail by code and no verdict by the untrusted judge", got)
	}
}
