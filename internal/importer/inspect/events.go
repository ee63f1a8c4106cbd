package inspect

import (
	"cmp"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/importer/format"
	"github.com/evigate/evigate/internal/jsonscan"
	"github.com/evigate/evigate/internal/problem"
)

// sampleEvent has the fields of model, tool, span and step events. Other event types reuse the names with other JSON
// types, so each field accepts any value.
type sampleEvent struct {
	Event     string         `json:"event"`
	ID        jsonscan.Text  `json:"id"`
	Span      jsonscan.Text  `json:"span_id"`
	Parent    jsonscan.Text  `json:"parent_id"`
	Type      jsonscan.Text  `json:"type"`
	Action    jsonscan.Text  `json:"action"`
	Origin    jsonscan.Text  `json:"origin"`
	Model     jsonscan.Text  `json:"model"`
	Cache     jsonscan.Text  `json:"cache"`
	Output    jsontext.Value `json:"output"`
	Function  jsonscan.Text  `json:"function"`
	Arguments jsontext.Value `json:"arguments"`
	Result    jsontext.Value `json:"result"`
	Error     jsontext.Value `json:"error"`
	Failed    jsonscan.Text  `json:"failed"`
	Pending   jsonscan.Text  `json:"pending"`
	Timestamp string         `json:"timestamp"`
	Completed string         `json:"completed"`
	Events    []sampleEvent  `json:"events"`
}

// eventSummary aggregates a sample's events. Unlike the final conversation, they include sub-agents and messages from
// before a compaction.
type eventSummary struct {
	sample        *evalSample
	tools         []evidence.ToolCall
	ids           []string         // parallel to tools
	outputs       []jsontext.Value // of the agent's model calls
	turns, cached int              // the agent's model calls, and those answered from Inspect's cache
	calls         map[string]int   // all model calls, by model
	isModelGraded bool
}

func (s *evalSample) summarizeEvents(events []sampleEvent) *eventSummary {
	a := &eventSummary{sample: s, calls: map[string]int{}}
	a.addEvents(events, map[jsonscan.Text]bool{})
	return a
}

func (a *eventSummary) addEvents(events []sampleEvent, scoring map[jsonscan.Text]bool) {
	inScorerStep := false
	for i := range events {
		e := &events[i]
		byScorer := inScorerStep || scoring[e.Span] || e.Origin == "scorer"
		switch e.Event {
		case "span_begin":
			if e.ID != "" && (e.Type == "scorer" || e.Type == "scorers" || scoring[e.Parent]) {
				scoring[e.ID] = true
			}
		case "step":
			if e.Type == "scorer" {
				inScorerStep = e.Action == "begin"
			}
		case "model":
			a.addModelCall(e, byScorer)
		case "tool":
			if !byScorer {
				a.tools, a.ids = append(a.tools, a.sample.convertToolEvent(e)), append(a.ids, string(e.ID))
			}
		}
		if !byScorer {
			a.addEvents(e.Events, scoring)
		}
	}
}

func (a *eventSummary) addModelCall(e *sampleEvent, byScorer bool) {
	if jsonscan.ToText(e.Error) != "" || e.Pending == "true" {
		return
	}
	if e.Cache != "read" {
		a.calls[string(e.Model)]++
	}
	if byScorer {
		a.isModelGraded = true
		return
	}
	a.turns++
	a.outputs = append(a.outputs, e.Output)
	if e.Cache == "read" {
		a.cached++
	}
}

func (s *evalSample) convertToolEvent(e *sampleEvent) evidence.ToolCall {
	result, message := parseToolError(e.Error)
	if e.Failed == "true" && result == evidence.CallOK {
		result = evidence.CallError
	} else if e.Pending == "true" {
		result = ""
	}
	return evidence.ToolCall{
		Name: string(e.Function), Args: s.resolveAttachments(format.NormalizeArguments(e.Arguments)), Result: result,
		Output:  cmp.Or(s.extractToolOutput(e.Result), problem.TruncateText(message, format.MaxOutputBytes)),
		StartMS: format.ComputeDurationMS(s.Started, e.Timestamp), DurationMS: format.ComputeDurationMS(e.Timestamp, e.Completed),
	}
}

// mergeCalls merges the calls of the events and of conversation without duplicates. A bridged agent, which executes its
// own tools, has no tool events: its calls are in the model outputs, and their results in conversation.
func (a *eventSummary) mergeCalls(conversation *format.Conversation) []evidence.ToolCall {
	bridged := len(a.tools) == 0
	for i := 0; bridged && i < len(a.outputs); i++ {
		var output modelOutput
		if jsonscan.Unmarshal(a.outputs[i], &output) != nil || len(output.Choices) == 0 {
			continue
		}
		for _, call := range output.Choices[0].Message.ToolCalls {
			a.tools = append(a.tools, evidence.ToolCall{Name: string(call.Function), Args: a.sample.resolveAttachments(format.NormalizeArguments(call.Arguments))})
			a.ids = append(a.ids, string(call.ID))
		}
	}
	indexes := make(map[string][]int, len(a.ids))
	for i, id := range a.ids {
		indexes[id] = append(indexes[id], i)
	}
	calls := append([]evidence.ToolCall{}, a.tools...)
	for i, call := range conversation.Calls {
		id := conversation.CallIDs[i]
		if len(indexes[id]) == 0 {
			calls = append(calls, call)
			continue
		}
		if bridged {
			calls[indexes[id][0]] = call
		}
		indexes[id] = indexes[id][1:]
	}
	return calls
}
