// Package capture defines how the tool calls, usage and cost of an execution are recorded, and how
// the recordings of several sources become one. Each subpackage implements one source.
package capture

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/evigate/evigate/evidence"
)

// Source identifies the kind of a [Recorder].
type Source int

// The sources, in order of precedence. What evigate observes at the agent's boundary outranks what
// the agent reports.
const (
	SourceMCPProxy Source = iota
	SourceEvents
	SourceTrace
)

// Recorder records one execution from one source. It starts before the agent does.
type Recorder interface {
	// GetAccess returns what the agent needs to reach the recorder.
	GetAccess() Access
	// Stop ends the recording after the agent has exited. It is called once. The StartMS of the
	// returned calls counts from startTime.
	Stop(ctx context.Context, startTime time.Time) Recording
}

// Access contains the resources through which an agent reaches its recorders.
type Access struct {
	// Env contains NAME=value pairs for the agent's environment.
	Env []string
	// Endpoints contains the HOST:PORT addresses on loopback that the agent connects to.
	Endpoints []string
}

// CombineAccess returns the resources of all recorders.
func CombineAccess(recorders []Recorder) (combined Access) {
	for _, recorder := range recorders {
		access := recorder.GetAccess()
		combined.Env = append(combined.Env, access.Env...)
		combined.Endpoints = append(combined.Endpoints, access.Endpoints...)
	}
	return combined
}

// Recording is what one source, or after [Merge] all sources, recorded of an execution.
type Recording struct {
	Source Source
	// Calls is nil unless the source shows that calls were being recorded.
	Calls []evidence.ToolCall
	Usage []evidence.Usage
	Cost  *evidence.Cost
	// ServerNames lists the proxied tool servers. Other sources may prefix a tool's name with one.
	ServerNames []string
	// TraceID is set if the agent exported spans.
	TraceID string
	// UpstreamError describes the first failure to reach a server behind a proxy.
	UpstreamError string

	// InvalidReason, if set, blocks a pass in any suite: the source could not read what the agent sent.
	InvalidReason string
	// IncompleteReason, if set, is why Calls may omit a call.
	IncompleteReason string
	// UnrecordedCall, if set, describes a call that the source has evidence of and that Calls omits.
	UnrecordedCall string
}

// Merge combines the recordings of one execution, and reorders its argument. A call that several
// sources recorded counts once. Each other field comes from the first source, in order of precedence,
// that has it. A relevant UnrecordedCall becomes the result's IncompleteReason.
func Merge(recordings []Recording) (merged Recording) {
	slices.SortStableFunc(recordings, func(a, b Recording) int { return cmp.Compare(a.Source, b.Source) })
	for i := range recordings {
		recording, earlierCalls := &recordings[i], merged.Calls
		if recording.Source == SourceEvents || recording.Source == SourceTrace {
			ClearReportedCodes(recording.Calls)
		}
		merged.ServerNames = append(merged.ServerNames, recording.ServerNames...)
		merged.Calls = MergeCalls(earlierCalls, recording.Calls, merged.ServerNames...)
		if merged.Usage == nil {
			merged.Usage = recording.Usage
		}
		merged.Cost = cmp.Or(merged.Cost, recording.Cost)
		merged.TraceID = cmp.Or(merged.TraceID, recording.TraceID)
		merged.UpstreamError = cmp.Or(merged.UpstreamError, recording.UpstreamError)
		merged.InvalidReason = cmp.Or(merged.InvalidReason, recording.InvalidReason)
		merged.IncompleteReason = cmp.Or(merged.IncompleteReason, selectIncompleteReason(recording, earlierCalls, &merged))
	}
	return merged
}

// selectIncompleteReason returns why recording makes merged incomplete, or "". earlierCalls contains
// the calls of the sources with higher precedence.
func selectIncompleteReason(recording *Recording, earlierCalls []evidence.ToolCall, merged *Recording) string {
	addsCalls := earlierCalls == nil || len(merged.Calls) > len(earlierCalls)
	switch {
	case recording.Source != SourceTrace || addsCalls:
		return cmp.Or(recording.IncompleteReason, recording.UnrecordedCall)
	case len(earlierCalls)+len(merged.ServerNames) == 0:
		// Without a proxy, an agent with no call in its events may report its calls in the lost spans.
		return recording.IncompleteReason
	}
	return "" // lost spans do not matter, because other sources have every call that the trace has
}

// ClearReportedCodes removes from calls that an agent, a span or a sender reported the fields that
// only evigate's own observations may set.
func ClearReportedCodes(calls []evidence.ToolCall) {
	for i := range calls {
		call := &calls[i]
		call.Code, call.Fault, call.Succeeded = "", "", ""
		if call.Reason != "" {
			call.Code = evidence.CallOther
		}
	}
}
