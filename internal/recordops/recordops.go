// Package recordops defines the conventions for record values that evigate's producers and readers
// share, and that are not part of the public API.
package recordops

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"math"
	"slices"
	"strings"

	"github.com/evigate/evigate/evidence"
)

// ModelSeparator joins the model names in [evidence.Judgement.Model].
const ModelSeparator = " + "

// ComputeJointPin returns the pin of a set of judges. It ignores the order of pins and duplicates.
func ComputeJointPin(pins []string) string {
	sum := sha256.Sum256([]byte(strings.Join(slices.Compact(slices.Sorted(slices.Values(pins))), " ")))
	return hex.EncodeToString(sum[:8])
}

// CompareLines orders the lines of one trial from oldest to newest: by attempt, and within an
// attempt the start line first and then by revision.
func CompareLines(a, b *evidence.Record) int {
	getRevision := func(r *evidence.Record) int {
		if r.Kind == evidence.KindStart {
			return -1
		}
		return r.Revision
	}
	return cmp.Or(cmp.Compare(a.Attempt, b.Attempt), cmp.Compare(getRevision(a), getRevision(b)))
}

// NewIncompleteRecordingRule returns the unavailable rule of a record from which tool calls may be
// missing. The trial then cannot count toward a pass; a failure still counts.
func NewIncompleteRecordingRule(reason string) evidence.Rule {
	return evidence.Rule{Name: "incomplete tool call recording", Code: evidence.RuleRecordingIncomplete, State: evidence.Unavailable, Reason: reason}
}

// ClassifyScore converts another harness's score to a verdict. A score within 1e-6 of 1 is verified
// and a lower one is failed. NaN, and a score above 1, whose scale is unknown, are unavailable.
func ClassifyScore(score float64) evidence.State {
	switch {
	case math.Abs(score-1) <= 1e-6:
		return evidence.Verified
	case score < 1:
		return evidence.Failed
	default:
		return evidence.Unavailable
	}
}
