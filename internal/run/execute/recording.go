package execute

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/capture"
	"github.com/evigate/evigate/internal/capture/trace"
	"github.com/evigate/evigate/internal/rule/ruleset"
	"github.com/evigate/evigate/internal/run/agent"
)

// spanTimeout bounds the wait for a service's spans: exporters send every 5 seconds by default.
const spanTimeout = 7 * time.Second

// recorderSet contains the recorders of one execution.
type recorderSet struct {
	all   []capture.Recorder
	trace *trace.Recorder // also in all, or nil
}

// startRecorders is the one list of an execution's sources.
func (e *execution) startRecorders() *recorderSet {
	recorders := &recorderSet{all: []capture.Recorder{e.events}}
	if server := e.local.traceServer; server != nil {
		recorders.trace = server.StartRecorder(e.saveTracedTool)
		recorders.all = append(recorders.all, recorders.trace)
	}
	if proxy := e.verification.Recorder(); proxy != nil {
		recorders.all = append(recorders.all, proxy)
	}
	return recorders
}

// stopRecorders returns the merged recording of all sources.
func (e *execution) stopRecorders(ctx context.Context, recorders *recorderSet) capture.Recording {
	if recorders.trace != nil && e.agent.IsRemote && e.local.Suite.Traces.Listen != "" && e.record.Status == evidence.Finished {
		recorders.trace.WaitForRootSpan(ctx, spanTimeout)
	}
	startTime, _ := time.Parse(time.RFC3339, e.record.StartedAt)
	recordings := make([]capture.Recording, len(recorders.all))
	for i, recorder := range recorders.all {
		recordings[i] = recorder.Stop(ctx, startTime)
	}
	return capture.Merge(recordings)
}

// readTurnEvents parses the events of a turn that has ended, from the events file and from response.
func (e *execution) readTurnEvents(response *agent.Response) {
	e.events.EndTurn(response.Status == agent.StatusCanceled, response.Events, response.Cost)
	endedNormally := response.Status == agent.StatusRejected || response.Status == agent.StatusSucceeded && !response.IsTruncated
	if path := e.local.Suite.Variants[e.Variant].Events; path != "" && response.Events == nil && !endedNormally && e.events.Calls != nil {
		e.events.MarkIncomplete("the last turn has no readable answer with events at " + path + "; return the events with every answer")
	}
	if response.Stderr != "" {
		e.events.Messages = append(e.events.Messages, evidence.Message{Role: "stderr", Content: response.Stderr})
	}
}

// checkContinuation returns recording, which is that of a continuation, with the reasons why calls
// may be missing from either side of the wait.
func checkContinuation(waiting *evidence.Record, recording capture.Recording) capture.Recording {
	if i := slices.IndexFunc(waiting.Rules, IsIncompleteRecordingRule); i >= 0 {
		recording.InvalidReason = cmp.Or(recording.InvalidReason, "before the wait: "+waiting.Rules[i].Reason)
	}
	switch {
	case recording.IncompleteReason != "":
	case waiting.ErrorCode == evidence.ErrorRecordingIncomplete:
		recording.IncompleteReason = "before the wait: " + waiting.Error
	case waiting.TraceID != "" && waiting.ToolCalls != nil && recording.TraceID == "" && recording.Calls == nil:
		recording.IncompleteReason = "the agent sent spans before the wait and none after it; flush the exporter before the agent exits"
	}
	return recording
}

// applyRecording copies recording and the agent's other events into the record, after those of waiting,
// which may be nil. It sets e.incompleteReason if calls may be missing and the verdict depends on them.
// Otherwise such an execution counts as one that records no calls, and its error names the cause.
func (e *execution) applyRecording(recording capture.Recording, waiting *evidence.Record) {
	record := e.record
	record.ToolCalls, record.Usage, record.Cost, record.TraceID = recording.Calls, recording.Usage, recording.Cost, recording.TraceID
	record.Steps, record.Interventions = e.events.Steps, new(e.events.Interventions)
	record.Messages = append(record.Messages, e.events.Messages...)
	record.Error = cmp.Or(record.Error, recording.UpstreamError)
	if waiting != nil {
		prependWaitingRecord(waiting, record)
	}
	e.incompleteReason = recording.InvalidReason
	reason := recording.IncompleteReason
	if err := e.events.CheckComplete(record.ToolCalls); err != nil {
		reason = cmp.Or(reason, err.Error())
	}
	if reason == "" {
		return
	}
	if len(record.ToolCalls) > 0 || e.local.dependsOnCalls() || record.Error != "" && e.events.IsWaiting() {
		e.incompleteReason = cmp.Or(e.incompleteReason, reason)
	} else if record.Error == "" {
		record.SetError(evidence.ErrorRecordingIncomplete, reason)
	}
	if len(record.ToolCalls) == 0 {
		record.ToolCalls = nil
	}
}

// dependsOnCalls reports whether the suite has a rule over calls or an effect lookup.
func (l *Local) dependsOnCalls() bool {
	for _, tool := range l.Suite.Tools {
		if tool.Effect != nil {
			return true
		}
	}
	return slices.ContainsFunc(l.Suite.Rules, func(spec ruleset.Spec) bool { return spec.ReadsCalls() })
}
