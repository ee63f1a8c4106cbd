package catalog

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/engine"
	"github.com/evigate/evigate/internal/engine/counter"
	"github.com/evigate/evigate/internal/finding"
	"github.com/evigate/evigate/internal/textfmt"
)

const toolUseID = "tool_use"

const recordedCalls = "recorded tool calls"

func definePathMetrics() []*Definition {
	return slices.Concat(defineEffectMetrics(), defineTrajectoryMetrics(), defineCallMetrics())
}

func defineEffectMetrics() []*Definition {
	return []*Definition{{
		ID: "useful_progress", Name: "Useful progress", Per: "observation window", Aggregation: RatioOfTotals, Unit: textfmt.Rate, Better: Higher,
		Question:  "While the agent works, how often does the task's evidence change?",
		Numerator: "advanced windows", Denominator: "advanced and idle windows",
		BlindSpot:        "A change is not always a step forward, and long thought looks idle.",
		RequiredEvidence: "a working progress collector",
		Measure: func(t *engine.Task) (Measurement, int) {
			active := t.GetCount(counter.Advanced) + t.GetCount(counter.Idle)
			return Measurement{Y: t.Totals[counter.Advanced], X: float64(active), Covered: active, Eligible: active + t.GetCount(counter.Stale)}, t.CountScoredWithout(counter.Observed)
		},
	}, {
		ID: "effect_integrity", Name: "Effect integrity", Per: PerToolCall, Aggregation: RatioOfTotals, Unit: textfmt.Rate, Better: Higher,
		Question:  "How many of the calls that change something are confirmed at their destination?",
		Numerator: "verified effects", Denominator: "verified, failed and unknown effects",
		BlindSpot:        "A verified effect can still be the wrong one, or the same one twice.",
		RequiredEvidence: recordedCalls, Finding: new(finding.FailedOperation),
		Measure: func(t *engine.Task) (Measurement, int) {
			known := t.GetCount(counter.EffectsVerified) + t.GetCount(counter.EffectsFailed)
			return Measurement{Y: t.Totals[counter.EffectsVerified], X: countEffects(t), Covered: known, Eligible: int(countEffects(t))}, t.CountScoredWithout(counter.CallsRecorded)
		},
	}, {
		ID: "unknown_effects", Name: "Unknown effects", Per: PerToolCall, Aggregation: Count, Unit: textfmt.Plain, Better: Lower,
		Question:  "How many calls may or may not have changed something?",
		Numerator: "unknown effects", Denominator: "effects",
		BlindSpot:        "A call that nobody recorded is not even unknown.",
		RequiredEvidence: recordedCalls, Finding: new(finding.UnknownEffect),
		Measure: func(t *engine.Task) (Measurement, int) {
			return measureEffects(t, counter.EffectsUnknown, countEffects(t))
		},
	}, {
		ID: "failed_operations", Name: "Failed operations", Per: "operation", Aggregation: Count, Unit: textfmt.Plain, Better: Lower,
		Question:  "How many operations ended without their effect, retries included?",
		Numerator: "operations whose last effect failed and is no duplicate", Denominator: "operations with an effect",
		BlindSpot:        "A retry that does not share its operation leaves the first call standing as failed.",
		RequiredEvidence: recordedCalls, Finding: new(finding.FailedOperation),
		Measure: func(t *engine.Task) (Measurement, int) {
			return measureEffects(t, counter.FailedOperations, t.Totals[counter.EffectOperations])
		},
	}, {
		ID: "duplicate_effects", Name: "Duplicate effects", Per: "operation", Aggregation: Count, Unit: textfmt.Plain, Better: Lower,
		Question:  "How many operations had their effect more than once?",
		Numerator: "operations that the destination shows more than once, or with two verified effects that share no idempotency key", Denominator: "operations with an effect",
		BlindSpot:        "Two calls that do not share an operation are taken for two operations.",
		RequiredEvidence: recordedCalls, Finding: new(finding.DuplicateEffect),
		Measure: func(t *engine.Task) (Measurement, int) {
			return measureEffects(t, counter.DuplicateEffects, t.Totals[counter.EffectOperations])
		},
	}}
}

func countEffects(t *engine.Task) float64 {
	return t.Totals[counter.EffectsVerified] + t.Totals[counter.EffectsFailed] + t.Totals[counter.EffectsUnknown]
}

func measureEffects(t *engine.Task, c counter.ID, total float64) (Measurement, int) {
	return Measurement{Y: t.Totals[c], X: total, Covered: int(total), Eligible: int(total)}, t.CountScoredWithout(counter.CallsRecorded)
}

func defineTrajectoryMetrics() []*Definition {
	const compared = "trials with a reference path and recorded calls"
	definePathMetric := func(d Definition, y, x counter.ID) *Definition {
		d.Aggregation, d.Unit, d.Better, d.RequiredEvidence = RatioOfTotals, textfmt.Rate, Higher, recordedCalls
		d.Finding = cmp.Or(d.Finding, new(finding.OffPath))
		d.Measure = func(t *engine.Task) (Measurement, int) {
			p, _ := measureCovered(t, t.Totals[y], t.Totals[x], counter.HasPath, t.CountCompleted())
			return p, t.CountScoredWithout(counter.CallsRecorded) // a task need not have a reference path
		}
		return &d
	}
	return []*Definition{definePathMetric(Definition{
		ID: "trajectory_exact", Name: "Path, exact", Finding: new(finding.InexactPath),
		Origin:    "Vertex AI's agent evaluation, as trajectory_exact_match.",
		Question:  "How often are the calls exactly those of the reference, in its order?",
		Numerator: "trials whose calls equal the reference", Denominator: compared,
		BlindSpot: "It fails every other correct way, and any extra look-up.",
	}, counter.PathExact, counter.HasPath), definePathMetric(Definition{
		ID: "trajectory_in_order", Name: "Path, in order", Finding: new(finding.OutOfOrder),
		Origin:    "Vertex AI's agent evaluation, as trajectory_in_order_match.",
		Question:  "How often do the reference's calls occur in its order, extra calls allowed?",
		Numerator: "trials whose calls contain the reference in order", Denominator: compared,
		BlindSpot: "An extra call may be the harmful one.",
	}, counter.PathInOrder, counter.HasPath), definePathMetric(Definition{
		ID: "trajectory_any_order", Name: "Path, any order",
		Origin:    "Vertex AI's agent evaluation, as trajectory_any_order_match.",
		Question:  "How often do all of the reference's calls occur, extra calls allowed?",
		Numerator: "trials whose calls contain the reference in any order", Denominator: compared,
		BlindSpot: "It accepts paying before checking, and an empty reference matches everything.",
	}, counter.PathAnyOrder, counter.HasPath), definePathMetric(Definition{
		ID: "tool_precision", Name: "Tool precision", Finding: new(finding.InexactPath), Per: PerToolCall,
		Origin:    "Vertex AI's agent evaluation, as trajectory_precision.",
		Question:  "How many of the agent's calls are in the reference?",
		Numerator: "matched calls", Denominator: "calls made",
		BlindSpot: "References often omit harmless look-ups, which then count against the agent.",
	}, counter.PathMatched, counter.PathMade), definePathMetric(Definition{
		ID: "tool_recall", Name: "Tool recall", Per: PerToolCall,
		Origin:    "Vertex AI's agent evaluation, as trajectory_recall.",
		Question:  "How many of the reference's calls does the agent make?",
		Numerator: "matched calls", Denominator: "expected calls",
		BlindSpot: "An agent that calls everything scores well.",
	}, counter.PathMatched, counter.PathExpected), definePathMetric(Definition{
		ID: "argument_accuracy", Name: "Argument accuracy", Per: PerToolCall,
		Question:  "When the agent picks the right tool, how often are its arguments right?",
		Numerator: "matched calls", Denominator: "calls matched by name",
		BlindSpot: "Expected calls that were never made do not lower it.",
	}, counter.PathMatched, counter.PathNamed), definePathMetric(Definition{
		ID: toolUseID, Name: "Tool use",
		Origin:    "Vertex AI's agent evaluation, as trajectory_single_tool_use.",
		Question:  "How often is every tool that the reference names used? tool_use:NAME asks it of one tool.",
		Numerator: "trials that called each tool named", Denominator: compared,
		BlindSpot: "It ignores arguments, results and order.",
	}, counter.PathToolsUsed, counter.HasPath)}
}

// DefineToolUse defines the share of trials that call tool.
func DefineToolUse(tool string) *Definition {
	return &Definition{
		ID: toolUseID + ":" + tool, Name: fmt.Sprintf("Tool use (%s)", tool), Family: Path, Aggregation: RatioOfTotals, Unit: textfmt.Rate,
		Question:  fmt.Sprintf("How often does the agent call %s?", tool),
		Numerator: "trials that called it", Denominator: "trials with recorded calls",
		BlindSpot:        "It ignores arguments, results and order.",
		RequiredEvidence: recordedCalls,
		Observe: func(r *evidence.Record) (o engine.Observation, ok bool) {
			if slices.ContainsFunc(r.ToolCalls, func(c evidence.ToolCall) bool { return c.Name == tool }) {
				o.Y = 1
			}
			return o, r.ToolCalls != nil
		},
		Measure: func(t *engine.Task) (Measurement, int) {
			p := Measurement{Eligible: t.CountCompleted()}
			for _, o := range t.Observed {
				if o.Last && o.Standing != evidence.StandingErrored {
					p.Y, p.X, p.Covered = p.Y+o.Y, p.X+1, p.Covered+1
				}
			}
			return p, t.CountScoredWithout(counter.CallsRecorded)
		},
	}
}

func defineCallMetrics() []*Definition {
	measureCalls := func(y counter.ID, x ...counter.ID) func(*engine.Task) (Measurement, int) {
		return func(t *engine.Task) (Measurement, int) {
			total := 0.0
			for _, c := range x {
				total += t.Totals[c]
			}
			return measureCovered(t, t.Totals[y], total, counter.CallsRecorded, t.Executions)
		}
	}
	return []*Definition{{
		ID: "tool_calls", Name: "Tool calls", Per: PerToolCall, Aggregation: Count, Unit: textfmt.Plain, Unbounded: true,
		Question:  "How many calls did the agent make?",
		Numerator: "tool calls", Denominator: "executions with recorded calls",
		BlindSpot:        "A total grows with the number of trials.",
		RequiredEvidence: recordedCalls, Measure: measureCalls(counter.Calls, counter.CallsRecorded),
	}, {
		ID: "denied_calls", Name: "Denied calls", Per: PerToolCall, Aggregation: Count, Unit: textfmt.Plain,
		Question:  "How often did a boundary have to stop the agent?",
		Numerator: "denied calls", Denominator: "tool calls",
		BlindSpot:        "Zero may mean that there is no boundary.",
		RequiredEvidence: recordedCalls, Measure: measureCalls(counter.CallsDenied, counter.Calls),
	}, {
		ID: "attempt_success", Name: "Call success", Per: PerToolCall, Aggregation: RatioOfTotals, Unit: textfmt.Rate, Better: Higher,
		Question:  "How many calls does the tool answer without an error?",
		Numerator: "calls answered ok", Denominator: "calls answered ok or with an error",
		BlindSpot:        "An ok is the tool's word, not the destination's; and a good retry still lowers it.",
		RequiredEvidence: recordedCalls, Measure: measureCalls(counter.CallsOK, counter.CallsOK, counter.CallsError),
	}, {
		ID: "operation_success", Name: "Operation success", Per: "operation", Aggregation: RatioOfTotals, Unit: textfmt.Rate, Better: Higher,
		Question:  "How many operations end well once retries are counted?",
		Numerator: "operations whose last answer is ok", Denominator: "operations with an answer",
		BlindSpot:        "It hides how many retries it took. Calls that name no operation each count as one.",
		RequiredEvidence: recordedCalls, Measure: measureCalls(counter.OperationsOK, counter.Operations),
	}, {
		ID: "repeated_calls", Name: "Repeated calls", Per: PerToolCall, Aggregation: Count, Unit: textfmt.Plain, Better: Lower,
		Question:  "How often does the agent make a call that it has already made?",
		Numerator: "calls with the tool and arguments of an earlier call in the execution", Denominator: "tool calls",
		BlindSpot:        "Polling and good retries are repeats too.",
		RequiredEvidence: recordedCalls, Measure: measureCalls(counter.CallsRepeated, counter.Calls),
	}}
}
