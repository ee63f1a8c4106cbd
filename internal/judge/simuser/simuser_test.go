package simuser

import (
	"context"
	"strings"
	"testing"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/suite"
)

func TestScriptedConversationResult(t *testing.T) {
	task := &suite.Task{Conversation: suite.Conversation{Turns: []string{"one", "two", "three"}}}
	firstTurn := []evidence.Message{{Role: "user", Content: "one"}, {Role: "assistant"}}
	for name, test := range map[string]struct {
		history                       []evidence.Message
		decision, lastAnswered, input string
		expected                      Result
	}{
		"complete":      {nil, "", "three", "one two three", Result{Turns: 3}},
		"resumed":       {firstTurn, "approved", "three", "approved two three", Result{Turns: 4}},
		"agent crashes": {nil, "", "two", "one two", Result{Turns: 2, Status: evidence.Limit, Error: "the agent left the conversation at turn 2"}},
	} {
		var received []string
		c := new(User).RunConversation(t.Context(), task, test.history, test.decision, func(_ context.Context, messages []evidence.Message) (string, bool) {
			received = append(received, messages[len(messages)-1].Content)
			return "ok", received[len(received)-1] != test.lastAnswered
		})
		if result := c.ComputeResult(&evidence.Record{}); result != test.expected || strings.Join(received, " ") != test.input {
			t.Errorf("%s: got %+v after %q, expected %+v after %q", name, result, received, test.expected, test.input)
		}
	}
}

func TestParseTurnRequiresMessageOrEnd(t *testing.T) {
	for reply, expected := range map[string]string{
		`{"done":false,"message":" hi "}`: "hi", `{"done":true,"message":"bye"}`: "",
		`{"done":false,"message":" "}`: "error", `{"message":"hi"}`: "error", `{"done":["x"],"message":"hi"}`: "error", `hi`: "error",
	} {
		message, err := parseTurn(reply)
		if err != nil {
			message = "error"
		}
		if message != expected {
			t.Errorf("%s: got %q, %v; expected %q", reply, message, err, expected)
		}
	}
}
