package otlp

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/bounds"
	"github.com/evigate/evigate/internal/problem"
	"github.com/evigate/evigate/internal/recordops"
)

// Summary aggregates the spans of one trace.
type Summary struct {
	// IsAgentTrace is false for a trace without agent spans, such as that of a health check.
	IsAgentTrace bool
	// Ended is true if a root span of the process was received. Spans are exported when they end, so it arrives last.
	Ended      bool
	Start, End time.Time

	Service, Version, Agent, Conversation string
	// Attributes merges the spans' evigate attributes. The span that ends last takes precedence.
	Attributes map[string]string
	// Error is set if the outermost agent span failed. Errors of its descendants do not count.
	Error string

	// Calls is nil unless the trace shows that tool calls were recorded.
	Calls []evidence.ToolCall
	// IncompleteReason, if set, is why Calls is missing a call.
	IncompleteReason string
	Usage            []evidence.Usage
	// Cost is nil unless every model call has one.
	Cost          *evidence.Cost
	Prompt, Reply string
	Evaluations   []Evaluation
}

const maxOutputBytes = 2000

// SummarizeTrace aggregates spans, which must be the result of [SortAndDedupSpans].
func SummarizeTrace(spans []Span) *Summary {
	t := newTree(spans)
	s := &Summary{Attributes: map[string]string{}}
	t.setMetadata(s)
	t.setPromptAndReply(s)
	s.Calls = t.listToolCalls(s.Start)
	if s.Calls != nil {
		s.IncompleteReason = t.findUnrecordedRequest()
	}
	s.Usage, s.Cost = t.computeUsage()
	return s
}

func (t *tree) setMetadata(sum *Summary) {
	var start, end int64
	var declaring []*Span
	primary := -1 // index of the span that identifies the agent
	agentAncestors := t.findNearestAncestors(func(i int) bool { return t.spans[i].Role == Agent })
	for i := range t.spans {
		s := &t.spans[i]
		sum.IsAgentTrace = sum.IsAgentTrace || s.IsAgentSpan()
		sum.Evaluations = append(sum.Evaluations, s.Evaluations...)
		if s.Attributes != nil {
			declaring = append(declaring, s)
		}
		if s.Event {
			continue
		}
		sum.Ended = sum.Ended || s.Parent == 0 || s.Remote && t.parent[i] < 0 && s.Role != Tool
		start, end = cmp.Or(start, s.Start), max(end, s.End)
		sum.Conversation = cmp.Or(sum.Conversation, s.Conversation)
		if s.Role == Agent && agentAncestors[i] < 0 && (primary < 0 || t.spans[primary].Role != Agent) || primary < 0 && s.IsAgentSpan() {
			primary = i
		}
	}
	if start > 0 {
		sum.Start, sum.End = time.Unix(0, start).UTC(), time.Unix(0, end).UTC()
	}
	if len(t.spans) > 0 {
		s := &t.spans[max(primary, 0)]
		sum.Service, sum.Version, sum.Agent = s.Service, s.Version, s.Agent
		if s.Role == Agent && s.Failed {
			sum.Error = cmp.Or(s.Error, "the agent's span ended in an error")
		}
	}
	slices.SortStableFunc(declaring, func(a, b *Span) int {
		return cmp.Or(cmp.Compare(a.End, b.End), cmp.Compare(b.Start, a.Start))
	})
	for _, s := range declaring {
		maps.Copy(sum.Attributes, s.Attributes)
	}
}

// setPromptAndReply sets the first prompt and the last reply, ignoring the descendants of tool spans.
func (t *tree) setPromptAndReply(sum *Summary) {
	inTool := t.findNearestAncestors(func(i int) bool { return t.spans[i].Role == Tool })
	var last *Span
	for i := range t.spans {
		s := &t.spans[i]
		if s.Role == Tool || inTool[i] >= 0 || s.Role == Other && !s.Event && s.Parent != 0 {
			continue
		}
		sum.Prompt = cmp.Or(sum.Prompt, s.Prompt)
		if s.Reply != "" && (last == nil || s.End > last.End || s.End == last.End && last.Role != Agent) {
			last, sum.Reply = s, s.Reply
		}
	}
}

// listToolCalls lists the tool spans. It ignores the tool requests in model messages, which later prompts repeat.
func (t *tree) listToolCalls(start time.Time) []evidence.ToolCall {
	outer := t.findNearestAncestors(func(i int) bool { return t.spans[i].Role != Other })
	agent := t.findNearestAncestors(func(i int) bool { return t.spans[i].Role == Agent })
	// A tool span directly under one of the same name is the same call, as seen by an MCP client or server. The inner spans
	// are counted, since only they show retries.
	spans := map[int]*Span{}
	for _, i := range t.order {
		if t.spans[i].Role == Tool {
			spans[i] = new(t.spans[i])
		}
	}
	wrappers := map[int]bool{}
	for _, i := range t.order {
		s, o := spans[i], spans[outer[i]]
		if s != nil && o != nil && s.Name == o.Name && (s.CallID == "" || o.CallID == "" || s.CallID == o.CallID) {
			s.mergeDuplicate(o)
			wrappers[outer[i]] = true
		}
	}
	var retained []int
	seen := duplicateIndex[string]{}
	for _, i := range slices.Sorted(maps.Keys(spans)) {
		if wrappers[i] {
			continue
		}
		if duplicate := seen.findOrAdd(spans[i].Name, spans[i]); duplicate != nil {
			duplicate.mergeDuplicate(spans[i])
			duplicate.Failed = duplicate.Failed || spans[i].Failed
			continue
		}
		retained = append(retained, i)
	}
	if len(retained) == 0 && !t.provesNoCalls() {
		return nil
	}
	calls := make([]evidence.ToolCall, len(retained))
	for n, i := range retained {
		calls[n] = spans[i].toToolCall(start)
		if a := agent[i]; a >= 0 && agent[a] >= 0 {
			calls[n].Agent = t.spans[a].Agent
		}
	}
	return calls
}

// mergeDuplicate fills the empty fields of s from o, another span of the same call.
func (s *Span) mergeDuplicate(o *Span) {
	if s.Args == nil {
		s.Args = o.Args
	}
	if s.Attributes[AttrIdempotencyKey] == "" {
		s.Attributes = o.Attributes
	}
	s.Reply, s.CallID = cmp.Or(s.Reply, o.Reply), cmp.Or(s.CallID, o.CallID)
}

func (s *Span) toToolCall(start time.Time) evidence.ToolCall {
	c := evidence.ToolCall{
		Name: s.Name, Args: s.Args, Result: evidence.CallOK, Key: s.Attributes[AttrIdempotencyKey],
		Output: problem.TruncateText(s.Reply, maxOutputBytes),
	}
	if s.Failed {
		c.Result, c.Reason = evidence.CallError, s.Error
		if c.Reason != "" {
			c.Code = evidence.CallOther
		}
	}
	if s.Start > 0 {
		c.StartMS, c.DurationMS = new(float64(s.Start-start.UnixNano())/1e6), new(float64(s.End-s.Start)/1e6)
	}
	return c
}

// computeUsage counts the innermost spans with tokens, since outer spans repeat them or report cumulative totals.
func (t *tree) computeUsage() ([]evidence.Usage, *evidence.Cost) {
	counted := func(i int) bool { u := t.spans[i].Usage; return u != nil && (u.Input != nil || u.Output != nil) }
	priced := func(i int) bool { return t.spans[i].USD != nil }
	overCounted, overModel := t.markAncestors(counted), t.markAncestors(func(i int) bool { return t.spans[i].Usage != nil })
	innermost := t.findNearestAncestors(func(i int) bool { return counted(i) && !overCounted[i] })
	outer := t.findNearestAncestors(func(i int) bool { return t.spans[i].Usage != nil })
	overPriced, pricedAncestors := t.markAncestors(priced), t.findNearestAncestors(priced)

	var usage []evidence.Usage
	seen, pricedSpans, unpriced := duplicateIndex[[2]int]{}, map[int]bool{}, false
	for i := range t.spans {
		s := &t.spans[i]
		// A model call without token counts is retained, which marks the total as incomplete.
		hasNoTokenCounts := s.Usage != nil && !counted(i) && !overModel[i] && innermost[i] < 0 && !s.Failed
		if !hasNoTokenCounts && (!counted(i) || overCounted[i]) || seen.findOrAdd([2]int{derefCount(s.Usage.Input), derefCount(s.Usage.Output)}, s) != nil {
			continue
		}
		u := *s.Usage
		if o := outer[i]; u.Model == "" && o >= 0 {
			u.Model = t.spans[o].Usage.Model
		}
		usage = append(usage, u)
		switch p := pricedAncestors[i]; {
		case priced(i):
			pricedSpans[i] = true
		case p >= 0 && !overPriced[p]:
			pricedSpans[p] = true
		default:
			unpriced = true
		}
	}
	cost := &evidence.Cost{Source: evidence.Estimated}
	for _, i := range slices.Sorted(maps.Keys(pricedSpans)) {
		cost.USD = min(cost.USD+*t.spans[i].USD, bounds.MaxAmount)
		unpriced = unpriced || *t.spans[i].USD == 0 // a zero cost with tokens means that the price is unknown
	}
	if unpriced || usage == nil {
		return usage, nil
	}
	return usage, cost
}

// ExecutionSummary contains what the spans of one execution show. It has no verdict, because the agent wrote them.
type ExecutionSummary struct {
	// HasSpans is false if there were only log events.
	HasSpans bool
	// Calls is nil unless the spans show that tool calls were being recorded.
	Calls []evidence.ToolCall
	Usage []evidence.Usage
	Cost  *evidence.Cost
	// IncompleteReason, if set, names a span whose parent is missing.
	IncompleteReason string
	// UnrecordedRequest, if set, describes a tool that the model requested and that has no span.
	UnrecordedRequest string
}

// SummarizeExecution reads the spans of an execution that began at startTime, under the span parentID.
func SummarizeExecution(spans []Span, parentID uint64, startTime time.Time) ExecutionSummary {
	tree := newTree(SortAndDedupSpans(spans))
	summary := ExecutionSummary{Calls: tree.listToolCalls(startTime), UnrecordedRequest: tree.findUnrecordedRequest()}
	summary.Usage, summary.Cost = tree.computeUsage()
	for i, s := range tree.spans {
		summary.HasSpans = summary.HasSpans || !s.Event
		if summary.IncompleteReason == "" && !s.Event && tree.parent[i] < 0 && s.Parent != 0 && s.Parent != parentID && !s.Remote {
			summary.IncompleteReason = fmt.Sprintf("the parent of span %q never came; flush the exporter before the agent exits", s.Name)
		}
	}
	return summary
}

// TrimSpan returns s without the content that [SummarizeExecution] does not read, so that it can be freed.
func TrimSpan(s Span) Span {
	key, declaration := s.Attributes[AttrIdempotencyKey], s.Attributes[AttrToolCalls]
	s.Prompt, s.Reply, s.Evaluations, s.Attributes = "", strings.Clone(problem.TruncateText(s.Reply, maxOutputBytes)), nil, nil
	if key != "" || declaration != "" {
		s.Attributes = map[string]string{AttrIdempotencyKey: key, AttrToolCalls: problem.TruncateText(declaration, maxNameBytes)}
	}
	return s
}

// BuildRecord converts s to a record. Task and Variant are empty unless the spans declare them, and an unknown claim or
// status is left for [evidence.Record.Validate] to reject.
func (s *Summary) BuildRecord() *evidence.Record {
	normalizeAttribute := func(attribute string) string { return strings.ToLower(strings.TrimSpace(s.Attributes[attribute])) }
	r := &evidence.Record{
		Task: s.Attributes[AttrTask], Variant: s.Attributes[AttrVariant], Key: s.Attributes[AttrKey],
		Claim: evidence.Claim(normalizeAttribute(AttrClaim)), Status: evidence.Status(normalizeAttribute(AttrStatus)), Error: s.Error,
		ToolCalls: slices.Clone(s.Calls), Usage: s.Usage, Cost: s.Cost, Input: toJSON(s.Attributes[AttrInput]),
	}
	if r.Claim != "" {
		r.ClaimFrom = evidence.FromEvents
	}
	if !s.Start.IsZero() {
		r.StartedAt = s.Start.Format(time.RFC3339Nano)
		r.DurationMS = new(float64(s.End.Sub(s.Start)) / float64(time.Millisecond))
	}
	if s.Usage != nil && !slices.ContainsFunc(s.Usage, func(u evidence.Usage) bool { return u.Summed }) {
		r.Steps = new(len(s.Usage))
	}
	if r.Input == nil && s.Prompt != "" {
		r.Input, _ = json.Marshal(s.Prompt) // a string is always serializable
	}
	if s.Reply != "" {
		r.Reply = new(s.Reply)
	}
	for attribute, value := range s.Attributes {
		if tag, ok := strings.CutPrefix(attribute, AttrTagPrefix); ok {
			if r.Tags == nil {
				r.Tags = map[string]string{}
			}
			r.Tags[tag] = value
		}
	}
	wait := evidence.Wait{
		Owner: s.Attributes[AttrWaitPrefix+"owner"], Decision: s.Attributes[AttrWaitPrefix+"decision"],
		Deadline: s.Attributes[AttrWaitPrefix+"deadline"], Resume: s.Attributes[AttrWaitPrefix+"resume"],
	}
	if wait != (evidence.Wait{}) && (r.Status == evidence.Waiting || r.Status == "" && r.Claim == "") {
		r.Status, r.Wait = evidence.Waiting, &wait
	}
	if s.IncompleteReason != "" {
		r.Rules = []evidence.Rule{recordops.NewIncompleteRecordingRule(s.IncompleteReason)}
	}
	r.Checks, r.Quality = gradeEvaluations(s.Evaluations)
	return r
}

// gradeEvaluations returns one check per evaluation name, and a quality score if its values are in 0..1. A name that occurs on
// several spans must pass on all of them, and its score is their mean.
func gradeEvaluations(evaluations []Evaluation) (checks []evidence.Check, quality []evidence.Quality) {
	byName := map[string][]Evaluation{}
	for _, e := range evaluations {
		byName[e.Name] = append(byName[e.Name], e)
	}
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		check := evidence.Check{Name: name, State: evidence.Verified}
		sum, scored, numeric := 0.0, 0, false
		for _, e := range byName[name] {
			if state, reason := e.computeVerdict(); state != evidence.Verified && check.State != evidence.Failed {
				check.State, check.Reason = state, reason
			}
			numeric = numeric || e.Score != nil || e.Error != ""
			if e.Error == "" && e.Score != nil && *e.Score >= 0 && *e.Score <= 1 {
				sum, scored = sum+*e.Score, scored+1
			}
		}
		checks = append(checks, check)
		if scored == len(byName[name]) {
			quality = append(quality, evidence.Quality{Grader: name, Score: new(sum / float64(scored))})
		} else if numeric {
			quality = append(quality, evidence.Quality{Grader: name})
		}
	}
	return checks, quality
}

// computeVerdict uses a label that means pass or fail, since the evaluator knows its own scale and threshold, and otherwise the
// score.
func (e *Evaluation) computeVerdict() (evidence.State, string) {
	if e.Error != "" {
		return evidence.Unavailable, "the evaluation failed: " + e.Error
	}
	switch strings.ToLower(strings.TrimSpace(e.Label)) {
	case "pass", "passed", "correct", "success", "verified":
		return evidence.Verified, ""
	case "fail", "failed", "incorrect", "failure":
		return evidence.Failed, cmp.Or(e.Reason, e.Label)
	}
	if e.Score == nil {
		return evidence.Unavailable, fmt.Sprintf("it has no score, and its label %q is neither pass nor fail", e.Label)
	}
	state := recordops.ClassifyScore(*e.Score)
	if state == evidence.Unavailable {
		return state, fmt.Sprintf("its score, %v, is on an unknown scale", *e.Score)
	}
	return state, cmp.Or(e.Reason, fmt.Sprintf("scored %v", *e.Score))
}
