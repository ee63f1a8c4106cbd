package effect

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/verify/source"
)

// faultReasons start the reason of a call into which the proxy injected a fault.
var faultReasons = map[evidence.Fault]string{
	evidence.FaultError:     "injected error: the tool never saw the call",
	evidence.FaultDropReply: "injected fault: the reply was dropped after the tool answered",
	evidence.FaultDelay:     "injected fault: the reply was delayed",
}

// attribution is the effect of one call, with its reason. An empty code means [evidence.CallOther].
type attribution struct {
	effect evidence.Effect
	code   evidence.CallCode
	reason string
}

func newVerified(reason string) attribution { return attribution{evidence.EffectVerified, "", reason} }
func newFailed(reason string) attribution   { return attribution{evidence.EffectFailed, "", reason} }
func newUnknown(reason string) attribution  { return attribution{evidence.EffectUnknown, "", reason} }
func newNoChange(reason string) attribution { return attribution{"", evidence.CallNoChange, reason} }

// applyTo sets the effect, reason and code of call. A call has a code exactly if it has a reason, and
// keeps the code unanswered until its effect is known.
func (a attribution) applyTo(call *evidence.ToolCall) {
	if a.effect == evidence.EffectUnknown && call.Code == evidence.CallUnanswered {
		a.code = call.Code
	}
	call.Effect, call.Code, call.Reason = a.effect, "", source.JoinReasons(faultReasons[call.Fault], a.reason)
	if call.Reason != "" {
		call.Code = cmp.Or(a.code, evidence.CallOther)
	}
}

// isDeniedByProxy reports whether evigate's proxy denied the call. Any other denial needs a lookup.
func isDeniedByProxy(call *evidence.ToolCall) bool {
	return call.Result == evidence.CallDenied && call.Code == evidence.CallProxyDenied
}

// isRejected reports whether the tool is not known to have accepted the call.
func isRejected(call *evidence.ToolCall) bool {
	return call.Result == evidence.CallError && call.Fault != evidence.FaultDropReply
}

// DescribeFault returns the reason of a call into which the proxy injects fault.
func DescribeFault(fault evidence.Fault) string { return faultReasons[fault] }

const uncountedRepeatReason = "the call was repeated, and this check cannot tell once from twice; give the effect a count, or the tool idempotent: true"

func newDuplicate(count int, f Finding) attribution {
	return attribution{evidence.EffectFailed, evidence.CallDuplicate, fmt.Sprintf("a duplicate: the destination shows it %d times; %s", count, f.description)}
}

func (f *Finding) toUnknown() attribution {
	if f.IsUnread {
		return attribution{evidence.EffectUnknown, evidence.CallNoBaseline, f.Error}
	}
	return newUnknown(f.Error)
}

// attributeOperation returns an attribution for each call of operation, given its findings. The gate fails an
// operation whose last effect is failed, and counts one that has a call with the code duplicate. With mayBeRunning,
// an unanswered call may still commit.
func attributeOperation(t *tool, operation []*lookup, findings []Finding, mayBeRunning bool) []attribution {
	result := make([]attribution, len(operation))
	var candidates []int // the calls that reached the tool and whose effect is present
	countByIdentity := map[string]int{}
	for i, f := range findings {
		switch {
		case operation[i].call.Fault == evidence.FaultError:
			result[i] = newFailed("")
		case f.Error != "":
			result[i] = f.toUnknown()
		case f.repeatCount > 1:
			result[i] = newDuplicate(f.repeatCount, f)
		case !f.IsPresent:
			result[i] = newFailed("the destination does not show it: " + f.description)
		default:
			candidates = append(candidates, i)
			countByIdentity[operation[i].identity] = max(f.Count, 1)
		}
	}
	total := 0
	for _, count := range countByIdentity {
		if t.isIdempotent { // each lookup may describe the same state
			total = max(total, count)
		} else {
			total += count
		}
	}
	switch {
	case total > 1:
		for _, i := range candidates {
			result[i] = newDuplicate(total, findings[i])
		}
		if first := candidates[0]; len(candidates) > 1 {
			result[first] = newVerified(findings[first].description)
		}
	case mayBeRunning && mayStillCommit(t, operation, findings):
		for i := range result {
			if result[i].code != evidence.CallDuplicate {
				result[i] = newUnknown("a call was still unanswered when the trial ended, and may commit yet")
			}
		}
	case len(candidates) > 1 && t.effect.count == nil && !t.isIdempotent:
		for _, i := range candidates {
			result[i] = newUnknown(uncountedRepeatReason)
		}
	case len(candidates) > 0:
		attributeOnce(t, operation, findings, candidates, result)
	}
	return result
}

func mayStillCommit(t *tool, operation []*lookup, findings []Finding) bool {
	key := operation[0].call.Key
	hasOneKey := key != "" && !slices.ContainsFunc(operation, func(l *lookup) bool { return l.call.Key != key })
	for i, l := range operation {
		if l.call.Code == evidence.CallUnanswered && (!findings[i].IsPresent || len(operation) > 1 && !hasOneKey && !t.isIdempotent) {
			return true
		}
	}
	return false
}

// attributeOnce assigns the one effect to the first call that the tool accepted, or else to the last call.
func attributeOnce(t *tool, operation []*lookup, findings []Finding, candidates []int, result []attribution) {
	ownerIndex := candidates[len(candidates)-1]
	if n := slices.IndexFunc(candidates, func(i int) bool { return !isRejected(operation[i].call) }); n >= 0 {
		ownerIndex = candidates[n]
	}
	key := operation[ownerIndex].call.Key
	for i, l := range operation {
		switch {
		case !findings[i].IsPresent:
		case i == ownerIndex || key != "" && l.call.Key == key && !isRejected(l.call):
			result[i] = newVerified(findings[i].description)
		case !t.isIdempotent && !isRejected(l.call) && l.subject != operation[ownerIndex].subject:
			result[i] = newFailed("the tool accepted different requests, and the destination shows only one: " + findings[i].description)
		case i > ownerIndex:
			result[i] = newNoChange("a repeat that changed nothing: " + findings[i].description)
		default:
			result[i] = newNoChange("it ended in an error, and a retry made the change")
		}
	}
}

// attributeDenied returns the effect of a call that is reported as denied, after the tool's other
// calls are attributed. A single match may be another tool's work, so it is unknown and not failed.
func attributeDenied(t *tool, denied *lookup, f Finding, made *presenceIndex) attribution {
	isAccounted := made.identities[denied.identity]
	switch {
	case f.Error != "":
		return f.toUnknown()
	case f.repeatCount > 1:
		return newDuplicate(f.repeatCount, f)
	case !f.IsPresent || isAccounted && (t.effect.count != nil || t.isIdempotent):
		return newNoChange("a denied call that changed nothing: " + f.description)
	case isAccounted:
		return newUnknown(uncountedRepeatReason)
	case f.Count > 1:
		return newDuplicate(f.Count, f)
	case made.subjects[denied.subject] && !t.isIdempotent:
		return newDuplicate(2, f)
	default:
		return newUnknown("it is reported as denied, yet the destination shows it: " + f.description)
	}
}

type presenceIndex struct{ identities, subjects map[string]bool }

func newPresenceIndex(lookups []*lookup) *presenceIndex {
	index := &presenceIndex{map[string]bool{}, map[string]bool{}}
	for _, l := range lookups {
		if l.isPresent {
			index.identities[l.identity], index.subjects[l.subject] = true, true
		}
	}
	return index
}
