package promptfoo

import (
	"bytes"
	"cmp"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/importer/format"
	"github.com/evigate/evigate/internal/jsonscan"
	"github.com/evigate/evigate/internal/secret"
)

type rowIdentity struct {
	PromptIndex int            `json:"promptIdx"`
	TestIndex   jsonscan.Text  `json:"testIdx"`
	Provider    jsontext.Value `json:"provider"`
	Prompt      struct {
		Label   jsonscan.Text `json:"label"`
		Display jsonscan.Text `json:"display"`
	} `json:"prompt"`
	Vars     jsonscan.Object[jsontext.Value] `json:"vars"`
	TestCase struct {
		Description jsonscan.Text                   `json:"description"`
		Vars        jsonscan.Object[jsontext.Value] `json:"vars"`
		Assert      jsontext.Value                  `json:"assert"`
		Metadata    jsonscan.Object[jsontext.Value] `json:"metadata"`
	} `json:"testCase"`
	Success *bool    `json:"success"`
	Latency *float64 `json:"latencyMs"`
}

type resultRow struct {
	rowIdentity
	Score         *float64      `json:"score"`
	Error         jsonscan.Text `json:"error"`
	FailureReason *int          `json:"failureReason"`
	Cost          *float64      `json:"cost"`
	Response      struct {
		Output jsontext.Value `json:"output"`
		Error  jsonscan.Text  `json:"error"`
		Cached bool           `json:"cached"`
		Tokens struct {
			Prompt     *int `json:"prompt"`
			Completion *int `json:"completion"`
			Cached     int  `json:"cached"`
			Requests   int  `json:"numRequests"`
			Details    struct {
				CacheRead  int `json:"cacheReadInputTokens"`
				CacheWrite int `json:"cacheCreationInputTokens"`
			} `json:"completionDetails"`
		} `json:"tokenUsage"`
		Metadata struct {
			ToolCalls jsontext.Value `json:"toolCalls"`
		} `json:"metadata"`
	} `json:"response"`
	Grading *gradingResult `json:"gradingResult"`
}

type gradingResult struct {
	Pass      *bool         `json:"pass"`
	Reason    jsonscan.Text `json:"reason"`
	Assertion struct {
		Type   jsonscan.Text `json:"type"`
		Metric jsonscan.Text `json:"metric"`
	} `json:"assertion"`
	Metadata struct {
		GraderError jsonscan.Text `json:"graderError"`
	} `json:"metadata"`
	Components []gradingResult `json:"componentResults"`
}

// hasNoAssertions reports whether the test asserts nothing. promptfoo's format has no field for
// that, only this fixed value of the grade's reason.
func (row *resultRow) hasNoAssertions() bool {
	return row.Grading != nil && row.Grading.Reason == "No assertions"
}

type convertedRow struct {
	record          *evidence.Record
	hasNoAssertions bool
}

func (row *rowIdentity) getColumn() resultColumn {
	var provider struct {
		ID    jsonscan.Text `json:"id"`
		Label jsonscan.Text `json:"label"`
	}
	if jsonscan.Unmarshal(row.Provider, &provider) != nil {
		provider.ID = jsonscan.Text(jsonscan.ToText(row.Provider))
	}
	return resultColumn{string(cmp.Or(provider.Label, provider.ID)), string(cmp.Or(row.Prompt.Label, row.Prompt.Display)), row.PromptIndex}
}

// listVariables returns the test's variables sorted by name, except those that promptfoo sets per run.
func (row *rowIdentity) listVariables() jsonscan.Object[jsontext.Value] {
	vars := row.Vars
	if len(vars) == 0 {
		vars = row.TestCase.Vars
	}
	vars = slices.DeleteFunc(slices.Clone(vars), func(m jsonscan.Member[jsontext.Value]) bool {
		return strings.HasPrefix(m.Name, "__") || m.Name == "_conversation" || m.Name == "sessionId" || m.Name == "sessionIds"
	})
	slices.SortFunc(vars, func(a, b jsonscan.Member[jsontext.Value]) int { return strings.Compare(a.Name, b.Name) })
	return vars
}

// hashTest identifies a test by its content, since testIdx differs between repeats and runs.
func (row *rowIdentity) hashTest() string {
	parts := []string{string(row.TestCase.Description)}
	for _, m := range row.listVariables() {
		parts = append(parts, m.Name, jsonscan.Canonicalize(m.Value))
	}
	return format.HashStrings(parts...)
}

func (row *rowIdentity) hashAssertions() string {
	return format.HashStrings(jsonscan.Canonicalize(row.TestCase.Assert))
}

func (row *rowIdentity) getTitle() string {
	title := string(row.TestCase.Description)
	for _, m := range row.listVariables() {
		if title == "" && !secret.IsSecretName(m.Name) {
			title = jsonscan.ToText(m.Value)
		}
	}
	return cmp.Or(strings.Join(strings.Fields(format.TruncateReason(title)), " "), "test")
}

func (row *resultRow) buildRecord(session *format.Session) *evidence.Record {
	response := &row.Response
	r := &evidence.Record{
		Input: row.encodeInput(), Tags: format.ExtractTags(row.TestCase.Metadata), Replayed: response.Cached,
		Cost: format.NewEstimatedCost(row.Cost, true), // 0 also means that the provider reports no cost
	}
	if !r.Replayed && format.Deref(row.Latency) >= 0 {
		r.DurationMS = row.Latency
	}
	tokens := response.Tokens
	u := evidence.Usage{Input: tokens.Prompt, Cached: max(tokens.Cached, tokens.Details.CacheRead), CacheWrite: tokens.Details.CacheWrite, Output: tokens.Completion}
	switch cache := u.Cached + u.CacheWrite; {
	case r.Replayed: // no model was called
	case cache > format.Deref(u.Input):
		u.Input = format.AddOptional(u.Input, &cache)
		fallthrough
	case format.HasTokens([]evidence.Usage{u}):
		if tokens.Requests > 1 {
			u.Summed, u.Calls = true, tokens.Requests
		}
		r.Usage = []evidence.Usage{u}
	}
	if jsonscan.Compact(response.Output) != nil {
		r.Reply = new(jsonscan.ToText(response.Output))
	}
	r.ToolCalls = extractToolCalls(response.Metadata.ToolCalls)
	if r.ToolCalls == nil {
		r.ToolCalls = extractToolCalls(response.Output)
	}
	r.ExpectedCalls = row.listExpectedCalls()
	if session.Transcripts {
		r.Messages = []evidence.Message{{Role: "user", Content: string(r.Input)}, {Role: "assistant", Content: format.Deref(r.Reply)}}
	}
	row.setOutcome(r)
	return r
}

func (row *resultRow) encodeInput() []byte {
	var members []string
	for _, m := range row.listVariables() {
		if value := jsonscan.Compact(m.Value); value != nil && !secret.IsSecretName(m.Name) {
			members = append(members, string(jsonscan.Quote(m.Name))+":"+string(value))
		}
	}
	return []byte("{" + strings.Join(members, ",") + "}")
}

// setOutcome applies promptfoo's verdict, except that a failure caused only by a grader error is unavailable. The error
// field cannot distinguish them, since a failed assertion also sets it.
func (row *resultRow) setOutcome(r *evidence.Record) {
	const providerError = 2
	errored := format.Deref(row.FailureReason) == providerError
	if row.FailureReason == nil && !format.Deref(row.Success) {
		errored = row.Response.Error != "" || row.Error != "" && row.Grading == nil && r.Reply == nil
	}
	if errored {
		r.Status, r.Error = evidence.InfraError, format.TruncateReason(string(cmp.Or(row.Response.Error, row.Error)))
		return
	}
	grade := format.Deref(row.Grading)
	r.Outcome = &evidence.Outcome{State: format.ToState(row.Success), Grader: "promptfoo"}
	if r.Outcome.State != evidence.Verified || row.hasNoAssertions() {
		r.Outcome.Reason = stripStackTrace(string(cmp.Or(grade.Reason, row.Error)))
	}
	for _, c := range grade.Components {
		state, reason := c.computeState(), ""
		if state != evidence.Verified {
			reason = stripStackTrace(string(c.Reason))
		}
		format.AddCheck(r, string(cmp.Or(c.Assertion.Metric, c.Assertion.Type, "assertion")), state, reason)
	}
	if r.Outcome.State == evidence.Failed && grade.computeState() == evidence.Unavailable && grade.Pass != nil {
		r.Outcome.State = evidence.Unavailable
		return
	}
	if row.Score != nil {
		if q, ok := format.NewQuality("promptfoo", *row.Score); ok {
			r.Quality = []evidence.Quality{q}
		}
	}
}

// computeState returns Unavailable if every failed assertion failed by a grader error.
func (g *gradingResult) computeState() evidence.State {
	state := format.ToState(g.Pass)
	if state != evidence.Failed {
		return state
	}
	crashed := len(g.Components) == 0 && (g.Metadata.GraderError == "true" ||
		strings.HasPrefix(string(g.Reason), "Custom function threw error") || strings.HasPrefix(string(g.Reason), "Python code execution failed"))
	for i := range g.Components {
		switch g.Components[i].computeState() {
		case evidence.Failed:
			return evidence.Failed
		case evidence.Unavailable:
			crashed = true
		default:
		}
	}
	if crashed {
		return evidence.Unavailable
	}
	return evidence.Failed
}

func stripStackTrace(reason string) string {
	reason, _, _ = strings.Cut(reason, "\nStack Trace:")
	return format.TruncateReason(reason)
}

func (row *resultRow) listExpectedCalls() (calls []evidence.ExpectedCall) {
	var assertions []struct {
		Type  jsonscan.Text  `json:"type"`
		Value jsontext.Value `json:"value"`
	}
	if !bytes.Contains(row.TestCase.Assert, []byte("tool-call-f1")) || jsonscan.Unmarshal(row.TestCase.Assert, &assertions) != nil {
		return nil
	}
	for _, a := range assertions {
		var names []string
		if jsonscan.Unmarshal(a.Value, &names) != nil {
			names = strings.Split(jsonscan.ToText(a.Value), ",")
		}
		for i := 0; a.Type == "tool-call-f1" && i < len(names); i++ {
			calls = append(calls, evidence.ExpectedCall{Name: strings.TrimSpace(names[i])})
		}
	}
	return calls
}

// providerCall is a tool call in the format of any provider.
type providerCall struct {
	Name         jsonscan.Text  `json:"name"`
	Arguments    jsontext.Value `json:"arguments"`
	Input        jsontext.Value `json:"input"`
	Args         jsontext.Value `json:"args"`
	IsError      *bool          `json:"is_error"`
	Function     *providerCall  `json:"function"`
	FunctionCall *providerCall  `json:"functionCall"`
	ToolCalls    []providerCall `json:"tool_calls"`
}

// extractToolCalls parses a call, an array of calls or a message with calls, as JSON or as JSON Lines in a string. It
// returns nil (not recorded) if output contains none.
func extractToolCalls(output jsontext.Value) (calls []evidence.ToolCall) {
	var found []providerCall
	switch output.Kind() {
	case '[':
		if jsonscan.Unmarshal(output, &found) != nil {
			return nil
		}
	case '{':
		found = make([]providerCall, 1)
		if jsonscan.Unmarshal(output, &found[0]) != nil {
			return nil
		}
	case '"':
		text := strings.TrimSpace(jsonscan.ToText(output))
		if value := jsontext.Value(text); value.Kind() != '"' && value.IsValid() {
			return extractToolCalls(value)
		}
		for line := range strings.Lines(text) {
			if line[0] == '{' || line[0] == '[' {
				calls = append(calls, extractToolCalls(jsontext.Value(line))...)
			}
		}
	}
	for _, c := range found {
		calls = c.appendCalls(calls)
	}
	return calls
}

func (c *providerCall) appendCalls(calls []evidence.ToolCall) []evidence.ToolCall {
	for i := range c.ToolCalls {
		calls = c.ToolCalls[i].appendCalls(calls)
	}
	inner := cmp.Or(c.Function, c.FunctionCall, c)
	args := slices.Concat(inner.Arguments, inner.Input, inner.Args)
	// An object with only a name is a structured reply, not a call.
	if inner.Name == "" || inner == c && len(args) == 0 {
		return calls
	}
	call := evidence.ToolCall{Name: string(inner.Name), Args: format.NormalizeArguments(args)}
	if c.IsError != nil {
		call.Result = format.ToCallResult(*c.IsError)
	}
	return append(calls, call)
}
