package execute

import (
	"bytes"
	"cmp"
	"encoding/json"
	"slices"
	"strings"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/problem"
	"github.com/evigate/evigate/internal/secret"
)

// Size limits of a ledger line's fields. The transcript has the complete reply.
const (
	maxStoredReplyBytes  = 8 << 10
	maxStoredInputBytes  = 8 << 10
	maxStoredReasonBytes = 2 << 10
	maxStoredCallBytes   = 6 << 20 // the arguments and output of all calls
	maxJSONDepth         = 150
)

// Names of the transcript messages that the executor writes.
const (
	completeReplyName  = "reply"
	truncatedReplyName = "truncated"
)

// SanitizeRecord masks record and then truncates it to the ledger's limits, in that order so that no
// part of a secret remains. It returns a masker that also knows the secrets found in record.
func (l *Local) SanitizeRecord(record *evidence.Record) *secret.Masker {
	setDefaultCodes(record)
	masker := l.Masker.MaskRecord(record)
	if reply := record.Reply; reply != nil && (len(*reply) > maxStoredReplyBytes || len(record.Messages) > 0) {
		isInTranscript := slices.ContainsFunc(record.Messages, func(m evidence.Message) bool { return m.Role == "assistant" && m.Content == *reply })
		if len(*reply) > maxStoredReplyBytes || !isInTranscript && *reply != "" {
			record.Messages = append(record.Messages, evidence.Message{Role: "assistant", Name: completeReplyName, Content: *reply})
		}
		record.Reply = new(problem.TruncateText(*reply, maxStoredReplyBytes))
	}
	if len(record.Input) > maxStoredInputBytes || exceedsMaxDepth(record.Input) {
		record.Input = json.RawMessage(evidence.Omitted) // the suite has it
	}
	record.Error = problem.TruncateText(record.Error, maxStoredReasonBytes)
	if record.Outcome != nil {
		record.Outcome.Reason = problem.TruncateText(record.Outcome.Reason, 2*maxStoredReasonBytes)
	}
	remainingBytes := maxStoredCallBytes
	for i := range record.ToolCalls {
		call := &record.ToolCalls[i]
		call.Output = problem.TruncateText(call.Output, maxStoredReasonBytes)
		if size := len(call.Args) + len(call.Output); size > remainingBytes || exceedsMaxDepth(call.Args) {
			omitPayload(call)
		} else {
			remainingBytes -= size
		}
	}
	return masker
}

// setDefaultCodes sets the code "other" beside each message that has no code. A reader derives an
// absent code from the message, as old ledgers require, and an agent's text must not decide one.
func setDefaultCodes(r *evidence.Record) {
	r.SetError(cmp.Or(r.ErrorCode, evidence.ErrorOther), r.Error)
	if r.Reason != "" {
		r.RevisionCode = cmp.Or(r.RevisionCode, evidence.RevisionOther)
	}
	for i := range r.ToolCalls {
		if call := &r.ToolCalls[i]; call.Reason != "" {
			call.Code = cmp.Or(call.Code, evidence.CallOther)
		}
	}
}

// omitPayload replaces the arguments and output of call with markers that make a later rule over them unavailable.
func omitPayload(call *evidence.ToolCall) {
	if call.Args != nil {
		call.Args = json.RawMessage(evidence.Omitted)
	}
	if call.Output != "" {
		call.Output = "…"
	}
}

// exceedsMaxDepth reports whether value is nested too deeply for a ledger line.
func exceedsMaxDepth(value json.RawMessage) bool {
	if len(value) < 2*maxJSONDepth {
		return false
	}
	decoder, depth := json.NewDecoder(bytes.NewReader(value)), 0
	for depth <= maxJSONDepth {
		switch token, err := decoder.Token(); {
		case err != nil:
			return false
		case token == json.Delim('{') || token == json.Delim('['):
			depth++
		case token == json.Delim('}') || token == json.Delim(']'):
			depth--
		}
	}
	return true
}

// RestoreReply returns the complete reply of a sanitized record with its transcript, or nil if part of it is lost or masked.
func RestoreReply(record *evidence.Record) *string {
	reply := record.Reply
	isClipped := reply != nil && len(*reply) > maxStoredReplyBytes-8 && strings.HasSuffix(*reply, "…")
	if isClipped {
		reply = nil
	}
	for _, m := range record.Messages {
		if m.Name == truncatedReplyName {
			return nil
		} else if isClipped && m.Name == completeReplyName {
			reply = &m.Content
		}
	}
	if reply == nil || secret.ContainsMask(*reply) {
		return nil
	}
	return reply
}
