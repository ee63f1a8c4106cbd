package capture

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/rule"
)

// MergeCalls combines two recordings of one execution's calls, so that a call in both counts once.
// secondary fills in the fields that primary omits, and adds the calls that primary missed. The result
// is nil only if both are. A name in secondary may have one of serverNames as a prefix.
func MergeCalls(primary, secondary []evidence.ToolCall, serverNames ...string) []evidence.ToolCall {
	if len(secondary) == 0 && primary != nil {
		return primary
	}
	if len(primary) == 0 {
		return secondary
	}
	merged := slices.Clone(primary)
	matches := matchCalls(primary, secondary, serverNames)
	insertions := make([][]evidence.ToolCall, len(primary)+1) // by the index in primary that they precede
	position := 0
	for j, call := range secondary {
		if i := matches[j]; i >= 0 {
			fillMissingFields(&merged[i], &call)
			position = max(position, i+1)
			continue
		}
		for position < len(primary) && call.StartMS != nil && primary[position].StartMS != nil && *primary[position].StartMS <= *call.StartMS {
			position++
		}
		insertions[position] = append(insertions[position], call)
	}
	calls := insertions[0]
	for i, call := range merged {
		calls = append(append(calls, call), insertions[i+1]...)
	}
	return calls
}

// matchCalls returns, for each call of secondary, the index of the same call in primary, or -1. It
// matches in order by name and arguments, and then by name alone where either call has no arguments.
func matchCalls(primary, secondary []evidence.ToolCall, serverNames []string) []int {
	type signature struct{ name, args string }
	const anyArgs = "*"
	candidates := map[signature][]int{}
	for i := range primary {
		for _, args := range []string{canonicalizeArgs(primary[i].Args), anyArgs} {
			key := signature{primary[i].Name, args}
			candidates[key] = append(candidates[key], i)
		}
	}
	isMatched := make([]bool, len(primary))
	popCandidate := func(key signature) int {
		for len(candidates[key]) > 0 {
			i := candidates[key][0]
			candidates[key] = candidates[key][1:]
			if !isMatched[i] {
				isMatched[i] = true
				return i
			}
		}
		return -1
	}
	matches := slices.Repeat([]int{-1}, len(secondary))
	for _, isExact := range []bool{true, false} {
		for j := range secondary {
			call := &secondary[j]
			for _, name := range listUnprefixedNames(call.Name, serverNames) {
				switch {
				case matches[j] >= 0 || isExact && len(call.Args) == 0:
				case isExact:
					matches[j] = popCandidate(signature{name, canonicalizeArgs(call.Args)})
				case len(call.Args) == 0:
					matches[j] = popCandidate(signature{name, anyArgs})
				default:
					matches[j] = popCandidate(signature{name, ""})
				}
			}
		}
	}
	return matches
}

// canonicalizeArgs returns the same text for arguments that differ only in key order or number format.
func canonicalizeArgs(args json.RawMessage) string {
	value, err := rule.ParseJSON(args)
	if err != nil {
		return string(args)
	}
	return rule.FormatJSON(value)
}

// listUnprefixedNames returns name, and name without the prefix that a framework may add for one of
// serverNames, as in mcp__shop__refund.
func listUnprefixedNames(name string, serverNames []string) []string {
	names := []string{name}
	for _, server := range serverNames {
		if rest, ok := strings.CutPrefix(strings.TrimLeft(strings.TrimPrefix(name, "mcp"), "_"), server); ok {
			names = append(names, strings.TrimLeft(rest, "_./:-"))
		}
	}
	return names
}

func fillMissingFields(call, secondary *evidence.ToolCall) {
	if len(call.Args) == 0 {
		call.Args = secondary.Args
	}
	if secondary.Result != evidence.CallDenied { // the primary source shows that the call was relayed
		call.Result = cmp.Or(call.Result, secondary.Result)
	}
	call.Effect = cmp.Or(call.Effect, secondary.Effect)
	call.Operation, call.Key = cmp.Or(call.Operation, secondary.Operation), cmp.Or(call.Key, secondary.Key)
	call.Output, call.Agent = cmp.Or(call.Output, secondary.Output), cmp.Or(call.Agent, secondary.Agent)
	if call.StartMS == nil {
		call.StartMS, call.DurationMS = secondary.StartMS, cmp.Or(call.DurationMS, secondary.DurationMS)
	}
}
