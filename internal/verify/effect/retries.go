package effect

import (
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/rule"
	"github.com/evigate/evigate/internal/verify/source"
)

// markRejectedCalls clears the effect of each call that returned an error and changed nothing, so that it
// blocks no release. The call remains failed if its work may still be required: no later call corrects it,
// the agent does not claim not_done, no check confirms the destination, and it is not an extra call after
// the verified work of a successful trial.
func (a *attributor) markRejectedCalls(t *tool, made, denied []*lookup) {
	var verified []*lookup
	verifiedByQuery := map[string]int{}
	for _, l := range made {
		if l.call.Effect == evidence.EffectVerified {
			verified = append(verified, l)
			verifiedByQuery[l.query]++
		}
	}
	hasLaterCall := func(l *lookup, relation itemRelation) bool {
		for _, later := range slices.Backward(verified) {
			if later.index < l.index {
				break
			}
			if later.call.Operation == l.call.Operation || a.getTaskValues().compareItems(t, l, later) == relation {
				return true
			}
		}
		return false
	}
	record := a.eval.Record
	isWorkOwed := (record.Status == "" || record.Status == evidence.Finished) && record.Claim != evidence.NotDone && !a.ChangesNothing
	for _, l := range slices.Concat(made, denied) {
		call := l.call
		switch {
		case l.finding == nil || call.Code == evidence.CallDuplicate || l.isUnanswered:
		case call.Effect == evidence.EffectUnknown && (isRejected(call) || call.Result == evidence.CallDenied):
			isEmpty := l.finding.hasUnevaluableRows && l.finding.addedCount <= verifiedByQuery[l.query]
			// A verified call shows that the lookup itself works.
			if len(verified) > 0 && (isEmpty || l.finding.hasInvalidValue || l.hasUnusableArguments(t, verified[0])) {
				newNoChange("a rejected call whose arguments do not fit its lookup, and another call took effect").applyTo(call)
			}
		case call.Effect != evidence.EffectFailed || call.Result != evidence.CallError:
		case call.Fault != evidence.FaultError && (l.finding.IsPresent || l.finding.addedCount > verifiedByQuery[l.query]):
		case hasLaterCall(l, sameItem):
			newNoChange(source.JoinReasons("a rejected call that changed nothing, and a later call took effect", l.finding.description)).applyTo(call)
		case !isWorkOwed || slices.ContainsFunc(a.Confirmed, func(check *source.Source) bool { return check.Covers(t.effect.Source, l.eval) }):
			newNoChange(source.JoinReasons("a rejected call that changed nothing", l.finding.description)).applyTo(call)
		case a.IsOutcomeVerified && len(verified) > 0 && verified[len(verified)-1].index < l.index &&
			slices.ContainsFunc(verified, func(earlier *lookup) bool { return !a.getTaskValues().requestsOtherTaskValue(t, earlier, l) }):
			newNoChange(source.JoinReasons("a rejected call that changed nothing, after the task's calls took effect", l.finding.description)).applyTo(call)
		case hasLaterCall(l, undecidedItem):
			newUnknown("it was rejected, and the later call that took effect may be a correction or another item; " +
				"add a check that reads this destination, or put the correct value in the task's expected").applyTo(call)
		default:
			newFailed(source.JoinReasons("the destination does not show it, and no later call corrected it: "+l.finding.description,
				"if the rejection is correct, add a check that reads this destination")).applyTo(call)
		}
	}
}

// hasUnusableArguments reports whether the query cannot be evaluated on the call's recorded arguments,
// and can on those of verified. A missing idempotency key does not count: a tool may commit without it.
func (l *lookup) hasUnusableArguments(t *tool, verified *lookup) bool {
	if l.err == nil || len(l.call.Args) == 0 || strings.Contains(string(l.call.Args), strings.Trim(evidence.Omitted, `"`)) {
		return false
	}
	args := map[string]any{}
	maps.Copy(args, verified.args)
	for _, name := range t.keyArgs {
		delete(args, name)
		if l.args[name] != nil {
			args[name] = l.args[name]
		}
	}
	corrected := *l.call
	corrected.Args = []byte(rule.FormatJSON(args))
	return newLookup(t, l.eval, &corrected, l.index).err == nil
}

// markSimilarCalls finds the retries that the lookup treats as separate operations: a call took effect, the agent
// received an error or no response, and a similar call took effect at the same destination. Only the tool's operation
// can establish that the second is not a duplicate, so its effect is unknown. operationsByTool omits the tools that
// have an operation or are idempotent.
func markSimilarCalls(operationsByTool map[*tool][][]*lookup, getTaskValues func() *taskValues) {
	type verifiedOperation struct {
		*lookup     // its first verified call
		tool        *tool
		startIndex  int
		resultIndex int // of its first call with a result other than error, or math.MaxInt
	}
	var all, unconfirmed []verifiedOperation
	for t, operations := range operationsByTool {
		for _, operation := range operations {
			i := slices.IndexFunc(operation, func(l *lookup) bool { return l.call.Effect == evidence.EffectVerified })
			if i < 0 {
				continue
			}
			resultIndex := math.MaxInt
			if j := slices.IndexFunc(operation, func(l *lookup) bool { return l.call.Result != evidence.CallError && !l.isUnanswered }); j >= 0 {
				resultIndex = operation[j].index
			}
			all = append(all, verifiedOperation{operation[i], t, operation[0].index, resultIndex})
		}
	}
	slices.SortFunc(all, func(a, b verifiedOperation) int { return a.startIndex - b.startIndex })
	for _, later := range all {
		t := later.tool
		if slices.ContainsFunc(unconfirmed, func(earlier verifiedOperation) bool {
			return earlier.resultIndex > later.startIndex && areSimilar(earlier.lookup, later.lookup) &&
				(earlier.tool == t || earlier.tool.effect.Covers(t.effect.Source, later.eval)) &&
				getTaskValues().compareItems(t, earlier.lookup, later.lookup) != distinctItem
		}) {
			newUnknown("it may repeat a similar call that took effect and ended in an error; look the effect up by what it does, " +
				"or give the tool an operation that is equal for a call and its retries, such as operation: call.args." + suggestOperationArgument(t)).applyTo(later.call)
		}
		if later.resultIndex > later.startIndex {
			unconfirmed = append(unconfirmed, later)
		}
	}
}

func suggestOperationArgument(t *tool) string {
	for _, name := range t.effect.arguments {
		if !slices.Contains(t.keyArgs, name) {
			return name
		}
	}
	return "order"
}

// areSimilar reports whether b may be a retry of a: the lookup depends on the idempotency key, or an
// argument is equal in both but for letter case and punctuation.
func areSimilar(a, b *lookup) bool {
	return b.usesIdempotencyKey || len(a.args) == 0 || len(b.args) == 0 || hasEqualMember(a.args, b.args)
}

func hasEqualMember(a, b map[string]any) bool {
	for name, value := range a {
		first, isObject := value.(map[string]any)
		second, _ := b[name].(map[string]any)
		if other, ok := b[name]; ok && (normalizeValue(value) == normalizeValue(other) || isObject && hasEqualMember(first, second)) {
			return true
		}
	}
	return false
}

func normalizeValue(value any) string {
	return strings.Join(splitWords(value), "")
}
