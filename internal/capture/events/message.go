package events

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/problem"
)

var (
	messageKeys = []string{"role", "name", "content", "tool_calls", "tool_call_id", "refusal"}
	// textRoles are the roles whose messages are not a tool's result.
	textRoles = []string{"system", "developer", "user", "human", "assistant", "ai", "model", "agent", "stderr"}
)

// callReference is a tool call that a message refers to. It must also be recorded as a call.
type callReference struct {
	line     int
	name, id string // either may be empty
	isResult bool
}

// addMessage adds the text of a message to the transcript, and stores its references to calls.
func (report *Report) addMessage(message jsonValue) {
	if !message.isContainer() {
		return // a log line
	}
	role, name := message.getMember("role").getString(), message.getMember("name").getString()
	if role == "" {
		report.rejectContent(problem.New("message has no role", `write {"message": {"role": "assistant", "content": "…"}}`))
		return
	}
	report.checkKeys("message", message, messageKeys)
	if id := message.getMember("tool_call_id").getString(); id != "" || !slices.Contains(textRoles, role) {
		report.references = append(report.references, callReference{line: report.lineCount, name: name, id: id, isResult: true})
	}
	for _, call := range message.getMember("tool_calls").listItems() {
		report.addRequestReference(call)
	}
	var texts []string
	for _, part := range message.getMember("content").listItems() { // a string is a list of one
		switch partType := part.getMember("type").getString(); {
		case part.getKind() == '"' || part.getKind() == 'n':
			texts = append(texts, part.getString())
		case !part.isContainer():
			texts = append(texts, string(part))
		case partType == "text" || partType == "input_text" || partType == "output_text":
			report.checkKeys("message.content", part, []string{"type", "text", "citations", "annotations"})
			texts = append(texts, part.getMember("text").getString())
		case partType == "thinking":
			report.checkKeys("message.content", part, []string{"type", "thinking", "signature"})
		case partType == "tool_use":
			report.addRequestReference(part)
		case partType == "tool_result":
			report.references = append(report.references, callReference{line: report.lineCount, id: part.getMember("tool_use_id").getString(), isResult: true})
		default:
			report.rejectContent(problem.New("unknown part in message.content: "+problem.TruncateText(sanitizeUTF8(string(part)), 120), "write content as a string, and "+callRemedy))
		}
	}
	// The name prefix distinguishes the message from a turn and from the executor's own messages.
	report.Messages = append(report.Messages, evidence.Message{
		Role: role, Name: problem.FormatReason("event", name), Content: strings.Join(texts, "\n"),
	})
}

func (report *Report) addRequestReference(call jsonValue) {
	name := cmp.Or(call.getMember("function").getMember("name").getString(), call.getMember("name").getString())
	if name == "" {
		report.rejectContent(problem.New("message contains a tool call with no name", callRemedy))
		return
	}
	report.references = append(report.references, callReference{line: report.lineCount, name: name, id: call.getMember("id").getString()})
}

// checkReferences returns an error for the first reference that has no recorded call. Requests and
// results are counted separately, and a repeated id counts once.
func checkReferences(references []callReference, recorded []evidence.ToolCall) error {
	if len(references) == 0 {
		return nil
	}
	callCounts := map[string]int{"": len(recorded)}
	for i := range recorded {
		callCounts[recorded[i].Name]++
	}
	seen, referenceCounts := map[callReference]bool{}, map[callReference]int{}
	for _, r := range references {
		identity, group := callReference{name: r.name, id: r.id, isResult: r.isResult}, callReference{name: r.name, isResult: r.isResult}
		if r.id != "" && seen[identity] {
			continue
		}
		seen[identity] = true
		referenceCounts[group]++
		if referenceCounts[group] > callCounts[r.name] {
			cause := fmt.Sprintf("message refers to a call of %s that was not recorded", cmp.Or(problem.TruncateText(r.name, 100), "a tool"))
			return problem.AddLocation(problem.New(cause, callRemedy), "events", r.line)
		}
	}
	return nil
}
