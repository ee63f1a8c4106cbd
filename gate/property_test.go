package gate_test

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/gate"
	"github.com/evigate/evigate/internal/ledgercodec"
)

// buildHonestRun returns the records of an agent that passes most trials and has no false success.
func buildHonestRun(random *rand.Rand, variant string, tasks int) []*evidence.Record {
	var records []*evidence.Record
	trials, rate := 1+random.IntN(4), 0.6+0.4*random.Float64()
	for task := range tasks {
		for trial := range trials {
			r := &evidence.Record{
				Variant: variant, Task: fmt.Sprint("t", task), Trial: new(trial), Claim: evidence.Done,
				Outcome: &evidence.Outcome{State: evidence.Verified}, Rules: []evidence.Rule{{Name: "r", State: evidence.Verified}},
				Quality:   []evidence.Quality{{Grader: "g", Score: new(random.Float64())}},
				ToolCalls: []evidence.ToolCall{{Name: "pay", Result: evidence.CallOK, Effect: evidence.EffectVerified}},
				Cost:      &evidence.Cost{USD: random.ExpFloat64()}, DurationMS: new(1000 * random.ExpFloat64()),
				Tags: map[string]string{"tier": fmt.Sprint(task % 3)},
			}
			if random.Float64() > rate {
				r.Claim, r.Outcome = evidence.NotDone, &evidence.Outcome{State: evidence.Failed, Reason: fmt.Sprint("reason ", random.IntN(99))}
			}
			if random.IntN(20) == 0 {
				first := r.Clone()
				first.Status, first.Claim, first.Outcome, r.Attempt = evidence.InfraError, "", nil, 1
				records = append(records, first)
			}
			records = append(records, r)
		}
	}
	return records
}

func encodeRecords(t *testing.T, records []*evidence.Record) []string {
	t.Helper()
	var all []string
	for _, r := range records {
		line, err := ledgercodec.Marshal(r)
		if err != nil {
			t.Fatal(err)
		}
		all = append(all, string(line))
	}
	return all
}

func TestRowOrderAndCoresNeverChangeTheOutput(t *testing.T) {
	if testing.Short() {
		t.Skip("simulation")
	}
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(0))
	const policy = `{"baseline":"a","gates":{"task_success":{"min":0.7,"max_drop":0.2},"task_quality[tier]":{"min":0.3},"latency_p50":{"no_regression":true}}}`
	for seed := range uint64(12) {
		random := rand.New(rand.NewPCG(seed, 1))
		size := 3 + random.IntN(30)
		if seed == 0 {
			size = 700 // several chunks, so several workers
		}
		records := slices.Concat(buildHonestRun(random, "a", size), buildHonestRun(random, "b", size))
		for _, r := range slices.Clone(records) {
			switch random.IntN(10) {
			case 0:
				records = append(records, r, r.BuildStartLine())
			case 1:
				corrected := r.Clone()
				corrected.Revision, corrected.Outcome = 1, &evidence.Outcome{State: evidence.Failed, Reason: "corrected"}
				records = append(records, corrected)
			case 2:
				unnumbered := r.Clone()
				unnumbered.Trial, unnumbered.Cost.USD = nil, random.Float64()
				records = append(records, unnumbered)
			}
		}
		rows, expected := encodeRecords(t, records), ""
		for cores := 1; cores <= 3; cores++ {
			runtime.GOMAXPROCS(cores)
			got, err := json.Marshal(evaluateRows(t, policy, strings.Join(rows, "")))
			if err != nil || expected != "" && string(got) != expected {
				t.Fatalf("seed %d, %d cores: the output changed (%v)", seed, cores, err)
			}
			expected = string(got)
			random.Shuffle(len(rows), func(i, j int) { rows[i], rows[j] = rows[j], rows[i] })
		}
	}
}

func TestLosingEvidenceNeverYieldsAPass(t *testing.T) {
	if testing.Short() {
		t.Skip("simulation")
	}
	losses := map[string]func(*evidence.Record){
		"outcome unavailable": func(r *evidence.Record) { r.Outcome.State = evidence.Unavailable },
		"outcome absent":      func(r *evidence.Record) { r.Outcome, r.Claim = nil, "" },
		"errored":             func(r *evidence.Record) { r.Status = evidence.InfraError },
		"interrupted":         func(r *evidence.Record) { *r = *r.BuildStartLine() },
		"effect unknown":      func(r *evidence.Record) { r.ToolCalls[0].Effect = evidence.EffectUnknown },
		"rule unavailable":    func(r *evidence.Record) { r.Rules[0].State = evidence.Unavailable },
		"rules absent":        func(r *evidence.Record) { r.Rules = nil },
	}
	policy, passes := writePolicy(`"task_success":{"min":0.5}`), 0
	for seed := range uint64(60) {
		random := rand.New(rand.NewPCG(seed, 2))
		records := buildHonestRun(random, "v", 10+random.IntN(30))
		if evaluateRows(t, policy, strings.Join(encodeRecords(t, records), "")).Verdict == gate.Pass {
			passes++
		}
		at := random.IntN(len(records))
		if records[at].Status == evidence.InfraError {
			at++
		}
		for name, lose := range losses {
			changed := slices.Clone(records)
			changed[at] = records[at].Clone()
			lose(changed[at])
			if evaluateRows(t, policy, strings.Join(encodeRecords(t, changed), "")).Verdict == gate.Pass {
				t.Errorf("seed %d passes with one %s", seed, name)
			}
		}
	}
	if passes < 20 {
		t.Errorf("only %d of the complete runs passed, so the test shows little", passes)
	}
}

func TestTurningFailuresIntoWaitsNeverYieldsAPass(t *testing.T) {
	if testing.Short() {
		t.Skip("simulation")
	}
	blocked := 0
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 3))
		records := buildHonestRun(random, "v", 10+random.IntN(30))
		id := []string{"task_success", "task_success_strict", "pass_hat_k", "pass_all", "success_under_policy"}[random.IntN(5)]
		policy := writePolicy(fmt.Sprintf(`%q:{"min":0.75,"on":%q}`, id, []string{"interval", "value"}[random.IntN(2)]))
		if evaluateRows(t, policy, strings.Join(encodeRecords(t, records), "")).Verdict == gate.Pass {
			continue
		}
		blocked++
		share := []float64{0.3, 1}[random.IntN(2)]
		for _, r := range records {
			if r.Standing() == evidence.StandingFailed && random.Float64() < share {
				r.Status, r.Outcome, r.Claim = evidence.Waiting, nil, ""
				r.Wait = &evidence.Wait{Owner: "o", Decision: "d", Deadline: "t", Resume: "r"}
			}
		}
		if evaluateRows(t, policy, strings.Join(encodeRecords(t, records), "")).Verdict == gate.Pass {
			t.Errorf("seed %d: waiting bought a pass of %s", seed, policy)
		}
	}
	if blocked < 100 {
		t.Errorf("only %d runs were blocked, so the test shows little", blocked)
	}
}
