package execute

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/backoff"
	"github.com/evigate/evigate/internal/capture"
	"github.com/evigate/evigate/internal/config"
	"github.com/evigate/evigate/internal/judge/simuser"
	"github.com/evigate/evigate/internal/run/agent"
	"github.com/evigate/evigate/internal/suite"
)

// eventsPollInterval applies while the step limit or the progress probe depends on events.
const eventsPollInterval = 20 * time.Millisecond

// limitError is the cause with which a limit cancels a turn.
type limitError struct {
	isStepLimit bool
	limit       string
}

func (e limitError) Error() string { return "it hit the limit of " + e.limit }

func (e *execution) newStepLimitError() limitError {
	return limitError{isStepLimit: true, limit: fmt.Sprintf("%d steps", e.local.Suite.Limits.Steps)}
}

func (e *execution) exceedsStepLimit(stepCount int) bool {
	limit := e.local.Suite.Limits.Steps
	return limit > 0 && stepCount > limit
}

// runAgent runs the agent's turns, and sets the fields of e.record that describe what it did and replied.
func (e *execution) runAgent(ctx context.Context) {
	record := e.record
	record.Status = evidence.Finished
	if e.Idle {
		e.response, record.Reply, record.ToolCalls = &agent.Response{}, new(""), []evidence.ToolCall{}
		e.verification.Stop(false)
		return
	}
	defer e.startCheckpoints(ctx)()
	recorders := e.startRecorders()
	if c := e.Continuation; c != nil {
		e.proxiedCallCount.Store(int64(len(c.Record.ToolCalls)))
		e.elapsed = time.Duration(*cmp.Or(c.Record.DurationMS, new(0.0)) * float64(time.Millisecond))
	}
	conversation := e.runTurns(ctx, e.buildRequest(recorders))

	recording := e.stopRecorders(ctx, recorders)
	record.Progress = e.verification.Stop(len(recording.Calls) > 0 && !IsInterrupted(record))
	var waiting *evidence.Record
	if e.Continuation != nil {
		waiting = e.Continuation.Record
		recording = checkContinuation(waiting, recording)
	}
	e.applyRecording(recording, waiting)
	e.applyExitStatus()
	if conversation != nil {
		e.applyConversation(ctx, conversation)
	}
}

func (e *execution) applyConversation(ctx context.Context, conversation *simuser.Conversation) {
	record, result := e.record, conversation.ComputeResult(e.record)
	record.Turns, record.UserCost = &result.Turns, result.UserCost
	if result.Status != "" {
		record.Status = result.Status
		record.SetError(evidence.ErrorOther, result.Error)
	}
	if result.ClearsClaim {
		record.Claim, record.ClaimFrom = "", ""
	}
	if record.Status == evidence.InfraError && ctx.Err() != nil {
		markInterrupted(record, messageRunCanceled)
	}
}

func (e *execution) buildRequest(recorders *recorderSet) *agent.Request {
	facts, access := e.task.ToRuleTask(), capture.CombineAccess(recorders.all)
	request := &agent.Request{
		ID: e.task.ID, Input: facts.EncodeInput(), Cells: facts.Cells, Trial: e.Trial, Attempt: e.Attempt, Key: e.record.Key, Tags: e.task.Tags,
		Launcher: e.local.Launcher, Workspace: e.paths.workspace, Paths: []string{e.paths.directory},
		Env: append(e.local.buildEnv(&e.Assignment), access.Env...), Endpoints: access.Endpoints,
	}
	e.addEgressAccess(request)
	if e.agent.IsRemote { // a command reads the addresses from its environment
		request.MCP = e.verification.GetServerURLs()
	}
	if recorders.trace != nil {
		request.TraceParent = recorders.trace.FormatTraceParent()
	}
	if c := e.Continuation; c != nil {
		request.Decision, request.Resume = c.Decision, c.Record.Wait.Resume
	}
	return request
}

// runTurns runs the agent's single turn and returns nil, or runs and returns a conversation. A decision
// is one more turn of a conversation.
func (e *execution) runTurns(ctx context.Context, request *agent.Request) *simuser.Conversation {
	if !e.task.IsSpecified() {
		e.runTurn(ctx, request)
		return nil
	}
	var earlier []evidence.Message
	if c := e.Continuation; c != nil {
		earlier = slices.DeleteFunc(slices.Clone(c.Record.Messages), func(m evidence.Message) bool {
			return m.Role != "user" && m.Role != "assistant" || m.Name != ""
		})
	}
	conversation := e.local.Judges.User.RunConversation(ctx, e.task, earlier, request.Decision, func(ctx context.Context, messages []evidence.Message) (string, bool) {
		request.Turn, request.Message, request.Messages = new(len(messages)/2), messages[len(messages)-1].Content, messages
		e.events.Claim = "" // only the last turn's claim counts
		mayContinue := e.runTurn(ctx, request)
		request.Decision, request.Resume = "", ""
		return *cmp.Or(e.record.Reply, new("")), mayContinue
	})
	e.conversation, e.record.Messages = conversation.Messages, slices.Clone(conversation.Messages[len(earlier):])
	e.response = cmp.Or(e.response, &agent.Response{Status: agent.StatusRejected}) // the user sent no message
	return conversation
}

// runTurn calls the agent once, within the remainder of its limits. It reports whether another turn may follow.
func (e *execution) runTurn(ctx context.Context, request *agent.Request) bool {
	timeLimit := e.local.Suite.Limits.Time.GetOrDefault(suite.DefaultTime)
	turnCtx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	e.cancelTurn.Store(&cancel)
	timer := time.AfterFunc(timeLimit-e.elapsed, func() { cancel(limitError{limit: config.Duration(timeLimit).String()}) })
	defer timer.Stop()

	stopPolling := e.pollEvents(cancel)
	startTime := time.Now()
	response := e.agent.Call(turnCtx, request)
	e.elapsed += time.Since(startTime)
	stopPolling()
	e.readTurnEvents(response)

	record, status := e.record, response.Status
	record.Reply, record.Error = response.Reply, response.Error
	limit, isLimited := errors.AsType[limitError](context.Cause(turnCtx))
	wasCanceled := status == agent.StatusCanceled || status == agent.StatusUnanswered
	switch {
	case wasCanceled && isLimited && (limit.isStepLimit || !e.agent.IsRemote): // a service may continue after its timeout
		record.Status, record.Error = evidence.Limit, limit.Error()
	case ctx.Err() != nil && (wasCanceled || status == agent.StatusRejected):
		markInterrupted(record, messageRunCanceled)
	case status == agent.StatusRejected || status == agent.StatusInfraError || status == agent.StatusUnanswered:
		record.Status = evidence.InfraError
	}
	if e.response != nil && status == agent.StatusRejected { // the agent accepted the earlier turns
		response.Status = agent.StatusInfraError
	}
	e.response = response
	return record.Status == evidence.Finished && status == agent.StatusSucceeded && !e.events.IsWaiting()
}

// pollEvents applies the events file to the step limit and the progress probe, until stop is called.
func (e *execution) pollEvents(cancelTurn context.CancelCauseFunc) (stop func()) {
	if s := e.local.Suite; e.agent.IsRemote || s.Limits.Steps == 0 && s.Progress == nil {
		return func() {}
	}
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	go func() {
		defer close(done)
		for backoff.Sleep(ctx, eventsPollInterval) == nil {
			e.events.ParseLines(e.events.GetLog())
			e.verification.SetWaiting(e.events.Wait.IsValid())
			if e.exceedsStepLimit(max(len(e.events.Calls), getCount(e.events.Steps))) {
				cancelTurn(e.newStepLimitError())
			}
		}
	}()
	return func() { cancel(); <-done }
}

// countProxiedCall applies one call through the MCP proxy to the step limit.
func (e *execution) countProxiedCall() {
	callCount := int(e.proxiedCallCount.Add(1))
	if cancel := e.cancelTurn.Load(); cancel != nil && e.exceedsStepLimit(callCount) {
		(*cancel)(e.newStepLimitError())
	}
}

// applyExitStatus sets the duration, steps, status and claim, after all recordings are merged.
func (e *execution) applyExitStatus() {
	record := e.record
	if e.response.Status != agent.StatusRejected || e.Continuation != nil {
		record.DurationMS = new(float64(e.elapsed.Microseconds()) / 1000)
	}
	if record.ToolCalls != nil {
		record.Steps = new(max(len(record.ToolCalls), getCount(record.Steps)))
	}
	switch {
	case record.Status != evidence.Finished:
	case e.exceedsStepLimit(getCount(record.Steps)): // the agent exited between two polls
		record.Status, record.Error = evidence.Limit, e.newStepLimitError().Error()
	case e.events.IsWaiting():
		record.Status, record.Wait = evidence.Waiting, e.events.Wait
		record.Wait.Expected = e.task.AllowWait
	}
	if e.events.Claim != "" {
		record.Claim, record.ClaimFrom = e.events.Claim, evidence.FromEvents
	} else if record.Status == evidence.Finished { // an agent that waits, errs or is stopped has made no implicit claim
		facts := e.task.ToRuleTask()
		record.Claim, record.ClaimFrom = e.agent.ReadClaim(record, &facts, e.response)
	}
	if e.response.IsTruncated {
		record.Messages = append(record.Messages, evidence.Message{Role: "system", Name: truncatedReplyName, Content: fmt.Sprintf("The reply was cut at %d MiB.", agent.MaxReplyBytes>>20)})
	}
}
