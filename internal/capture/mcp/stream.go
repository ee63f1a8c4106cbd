package mcp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"time"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/backoff"
	"github.com/evigate/evigate/internal/sse"
)

// stream is the response to one HTTP request.
type stream struct {
	*route
	agentCtx  context.Context
	request   object
	session   string
	call      *pendingCall
	isStarted bool
}

// formatRequestKey identifies a request within a session, whose response may arrive on a later stream. It returns ""
// without a session.
func (s *stream) formatRequestKey(message object) string {
	if s.session == "" {
		return ""
	}
	return s.server.Name + "\x00" + s.session + "\x00" + message.getID()
}

// interceptCall returns the proxy's own response to the call, or nil to relay it.
func (s *stream) interceptCall() []byte {
	if s.call.isResumed {
		return nil
	}
	action := s.config.Intercept(s.ctx, s.call.request, s.call.index, s.call.number)
	s.recorder.setAction(s.call, action)
	switch {
	case action.Deny:
		s.recorder.endCall(s.call, evidence.CallDenied, "")
		return encodeToolError(s.request["id"], "This call is not allowed.")
	case action.Error != "":
		s.delayResponse(action.Delay)
		s.recorder.endCall(s.call, evidence.CallError, action.Error)
		return encodeToolError(s.request["id"], action.Error)
	default:
		return nil
	}
}

func (s *stream) delayResponse(d time.Duration) { _ = backoff.Sleep(s.agentCtx, d) }

func (s *stream) relayResponse(w http.ResponseWriter, response *http.Response) error {
	if response.StatusCode/100 == 3 {
		return fmt.Errorf("the response is the redirect %s, which would bypass the proxy; specify the server's final URL", response.Status)
	}
	if !sse.IsStream(response.Header) {
		body, err := readMessage(response.Body)
		if err != nil {
			return err
		}
		if replacement := s.observeBody(body); replacement != nil {
			body = replacement
		} else if s.call != nil && response.StatusCode/100 == 4 {
			s.recorder.endCall(s.call, evidence.CallError, response.Status)
		}
		s.writeHeader(w, response)
		_, _ = w.Write(body) // the agent may have disconnected
		return nil
	}
	s.writeHeader(w, response)
	flush := http.NewResponseController(w).Flush
	_ = flush()
	for event, err := range sse.ReadEvents(response.Body, maxMessageBytes) {
		if err != nil {
			return err
		}
		if event.Name == "endpoint" {
			return errors.New("it uses the old HTTP+SSE transport, whose endpoint would bypass the proxy; specify its streamable HTTP URL")
		}
		if replacement := s.observeBody(event.Data); replacement != nil {
			event.Raw = encodeEvent(replacement)
		}
		_, _ = w.Write(event.Raw) // reading continues after the agent disconnects, to record the call's result
		_ = flush()
		if s.call != nil && s.call.isAnswered.Load() {
			break
		}
	}
	return nil
}

func (s *stream) writeHeader(w http.ResponseWriter, response *http.Response) {
	s.isStarted = true
	maps.Copy(w.Header(), removeHopByHopHeaders(response.Header))
	w.WriteHeader(response.StatusCode)
}

// observeBody records a message or a batch from the server, and returns its replacement or nil.
func (s *stream) observeBody(data []byte) []byte {
	messages, batch := splitBatch(data)
	replaced := false
	for i, message := range messages {
		if replacement := s.observeMessage(parseObject(message)); replacement != nil {
			messages[i], replaced = replacement, true
		}
	}
	switch {
	case !replaced:
		return nil
	case batch:
		return joinBatch(messages)
	}
	return messages[0]
}

func (s *stream) observeMessage(message object) []byte {
	if method := message.getString("method"); method == "notifications/tasks" || method == "notifications/tasks/status" {
		s.handleTaskStatus(message.getObject("params"))
	}
	if !message.isResponse() {
		return nil
	}
	isOwnResponse, result := message.getID() == s.request.getID(), message.getObject("result")
	switch method := s.request.getString("method"); {
	case !isOwnResponse:
	case method == "tools/list":
		s.recorder.recordToolList(result.getObjects("tools"))
	case method == "tasks/get":
		s.handleTaskStatus(result)
	case method == "tasks/result" && result != nil: // an error may refer to this request and not to the call
		outcome, output := parseCallResult(message)
		s.recorder.endTask(s.formatTaskKey(s.request.getObject("params")), outcome, output)
	}
	call := s.call
	if call == nil || !isOwnResponse {
		call = s.recorder.findCall(s.formatRequestKey(message))
	}
	if call == nil {
		return nil
	}
	return s.handleResponse(call, message, result)
}

func (s *stream) handleResponse(call *pendingCall, message, result object) (replacement []byte) {
	const timeout = "Request timed out"
	if result.getString("resultType") == "input_required" {
		s.recorder.suspendCall(call)
		return nil
	}
	action := s.recorder.getAction(call)
	s.delayResponse(action.Delay)
	outcome, output := parseCallResult(message)
	if action.DropReply {
		outcome, output, replacement = evidence.CallError, timeout, encodeProtocolError(message["id"], codeTimeout, timeout)
	}
	task := result.getObject("task") // nested in version 2025-11-25, and flat in the later extension
	if result.getString("resultType") == "task" {
		task = result
	}
	if task.getString("taskId") == "" {
		s.recorder.endCall(call, outcome, output)
	} else {
		s.recorder.attachTask(call, s.formatTaskKey(task))
		s.handleTaskStatus(task)
	}
	return replacement
}

func (s *stream) formatTaskKey(task object) string {
	return s.server.Name + "\x00" + s.session + "\x00" + task.getString("taskId")
}

// handleTaskStatus ends the call of a completed or failed task. A cancelled task may still be running.
func (s *stream) handleTaskStatus(task object) {
	switch outcome, output := parseCallResult(task); task.getString("status") {
	case "completed":
		if task["result"] == nil { // 2025-11-25 returns the result only from tasks/result, and fails a task whose tool returned an error
			outcome = evidence.CallOK
		}
		s.recorder.endTask(s.formatTaskKey(task), outcome, output)
	case "failed":
		s.recorder.endTask(s.formatTaskKey(task), evidence.CallError, cmp.Or(output, task.getString("statusMessage")))
	}
}
