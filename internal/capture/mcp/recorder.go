package mcp

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/capture"
	"github.com/evigate/evigate/internal/problem"
)

// Limits on the recorded calls of one execution. Further calls are rejected.
const (
	maxCalls    = 10_000
	maxArgBytes = 8 << 20
	maxOutput   = 500
)

// unansweredReason is the reason on a call whose server had not answered when the proxy closed.
const unansweredReason = "the server never answered"

// pendingCall is a call that has reached the proxy. The recorder's mutex guards key and action.
type pendingCall struct {
	index     int
	number    int // among the calls of its tool, from 1
	request   evidence.ToolCall
	isResumed bool // it continues an earlier request for which the server required more input

	key        string
	action     Action
	isAnswered atomic.Bool
}

type recorder struct {
	mu            sync.Mutex
	recording     capture.Recording
	startTime     time.Time
	readOnlyHints map[string]bool
	callCounts    map[string]int // by tool
	// policyError is the first [Action.InvalidReason].
	policyError string
	argBytes    int
	isClosed    bool
	inFlight    sync.WaitGroup
	bySession   map[string]*pendingCall
	byTask      map[string]*pendingCall
	suspended   []*pendingCall
	// batchCount is the number of batches that have unrecorded calls.
	batchCount atomic.Int32
}

func (r *recorder) getElapsedMS() float64 {
	return float64(time.Since(r.startTime).Microseconds()) / 1000
}

func (r *recorder) markConnected() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.recording.Calls == nil {
		r.recording.Calls, r.readOnlyHints = []evidence.ToolCall{}, map[string]bool{}
		r.bySession, r.byTask, r.callCounts = map[string]*pendingCall{}, map[string]*pendingCall{}, map[string]int{}
	}
}

func (r *recorder) recordUpstreamError(text string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.recording.UpstreamError == "" {
		r.recording.UpstreamError = text
	}
}

func (r *recorder) markInvalid(reason string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.recording.InvalidReason = reason
}

// recordToolList stores the read-only hint of each tool. If two servers have a tool of one name, both must set it.
func (r *recorder) recordToolList(tools []object) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.readOnlyHints == nil { // the list was in an HTTP error response
		return
	}
	for _, tool := range tools {
		name := tool.getString("name")
		isReadOnly, known := r.readOnlyHints[name]
		r.readOnlyHints[name] = (isReadOnly || !known) && tool.getObject("annotations").isTrue("readOnlyHint")
	}
}

// beginCall records a call and adds it to r.inFlight. It returns nil if the call cannot be recorded, and so must
// not be relayed.
func (r *recorder) beginCall(key string, message object) *pendingCall {
	params := message.getObject("params")
	request := evidence.ToolCall{Name: params.getString("name"), Args: compactMessage(params["arguments"])}
	if len(request.Args) == 0 || string(request.Args) == "null" {
		request.Args = json.RawMessage("{}")
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.isClosed {
		return nil
	}
	if len(r.recording.Calls) == maxCalls || r.argBytes+len(request.Args) > maxArgBytes {
		r.recording.InvalidReason = fmt.Sprintf("the agent made more than %d calls or sent more than %d MiB of arguments", maxCalls, maxArgBytes>>20)
		return nil
	}
	call := &pendingCall{index: len(r.recording.Calls), request: request, key: key}
	i := slices.IndexFunc(r.suspended, func(p *pendingCall) bool {
		return p.request.Name == request.Name && string(p.request.Args) == string(request.Args)
	})
	if i >= 0 && (params["inputResponses"] != nil || params["requestState"] != nil) {
		call.index, call.action, call.isResumed = r.suspended[i].index, r.suspended[i].action, true
		r.suspended = slices.Delete(r.suspended, i, i+1)
	} else {
		r.callCounts[request.Name]++
		call.number = r.callCounts[request.Name]
		request.StartMS = new(r.getElapsedMS())
		r.recording.Calls, r.argBytes = append(r.recording.Calls, request), r.argBytes+len(request.Args)
	}
	r.recording.Calls[call.index].Code, r.recording.Calls[call.index].Reason = evidence.CallUnanswered, unansweredReason
	if key != "" {
		r.bySession[key] = call
	}
	r.inFlight.Add(1)
	return call
}

func (r *recorder) setAction(call *pendingCall, action Action) {
	r.mu.Lock()
	defer r.mu.Unlock()
	call.action, r.policyError = action, cmp.Or(r.policyError, action.InvalidReason)
}

func (r *recorder) getAction(call *pendingCall) Action {
	r.mu.Lock()
	defer r.mu.Unlock()
	return call.action
}

func (r *recorder) findCall(key string) *pendingCall {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.bySession[key]
}

func (r *recorder) suspendCall(call *pendingCall) {
	r.mu.Lock()
	defer r.mu.Unlock()
	c := &r.recording.Calls[call.index]
	call.isAnswered.Store(true)
	c.Code, c.Reason = evidence.CallOther, "the server asked for more input"
	r.suspended = append(r.suspended, call)
	delete(r.bySession, call.key)
}

// attachTask records that the server responded to call with a task. The call is unanswered until the task ends.
func (r *recorder) attachTask(call *pendingCall, task string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	call.isAnswered.Store(true)
	r.byTask[task] = call
	delete(r.bySession, call.key)
}

// endTask may be called twice for a task, because its status and its result are requested separately.
func (r *recorder) endTask(task string, result evidence.CallResult, output string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if call := r.byTask[task]; call != nil && (output != "" || r.recording.Calls[call.index].Result == "") {
		r.writeResult(call, result, output)
	}
}

func (r *recorder) endCall(call *pendingCall, result evidence.CallResult, output string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if call.isAnswered.Swap(true) {
		return
	}
	delete(r.bySession, call.key)
	r.writeResult(call, result, output)
}

func (r *recorder) writeResult(call *pendingCall, result evidence.CallResult, output string) {
	c := &r.recording.Calls[call.index]
	c.Result, c.Output, c.DurationMS = result, output, new(math.Round(1000*(r.getElapsedMS()-*c.StartMS))/1000)
	c.Reason, c.Fault, c.Code, c.Succeeded = call.action.Reason, call.action.Fault, "", ""
	switch {
	case call.action.Deny:
		c.Code = evidence.CallProxyDenied
	case c.Reason != "":
		c.Code = evidence.CallOther
	}
	if call.action.Inspect != nil {
		call.action.Inspect(c)
	}
	c.Output = problem.TruncateText(c.Output, maxOutput)
}

// close rejects further calls. It records an unfinished batch now, because that batch then fails immediately.
func (r *recorder) close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.isClosed = true
	if r.batchCount.Load() > 0 {
		r.recording.InvalidReason = "the agent ended before the MCP proxy had relayed all of its batch"
	}
}

func (r *recorder) waitForCalls(timeout time.Duration) {
	done := make(chan struct{})
	go func() { r.inFlight.Wait(); close(done) }()
	select {
	case <-done:
	case <-time.After(timeout):
	}
}

func (r *recorder) copyRecording() capture.Recording {
	r.mu.Lock()
	defer r.mu.Unlock()
	recording := r.recording
	recording.Calls, recording.InvalidReason = slices.Clone(recording.Calls), cmp.Or(recording.InvalidReason, r.policyError)
	return recording
}

// parseCallResult returns the result and output in message, which is a response or a task.
func parseCallResult(message object) (evidence.CallResult, string) {
	result := message.getObject("result")
	if result == nil {
		return evidence.CallError, message.getObject("error").getString("message")
	}
	var texts []string
	for _, part := range result.getObjects("content") {
		texts = append(texts, part.getString("text"))
	}
	output := strings.Join(texts, "\n")
	if output == "" {
		output = string(result["structuredContent"])
	}
	if result.isTrue("isError") {
		return evidence.CallError, output
	}
	return evidence.CallOK, output
}
