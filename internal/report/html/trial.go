package html

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/explore"
	"github.com/evigate/evigate/internal/explore/archive"
	"github.com/evigate/evigate/internal/problem"
	"github.com/evigate/evigate/internal/report/content"
	"github.com/evigate/evigate/internal/textfmt"
	"github.com/evigate/evigate/stats"
)

// maxEarlierExecutions is the number of earlier attempts and revisions on a trial page.
const maxEarlierExecutions = 12

// TrialPage is the data of the template "trial".
type TrialPage struct {
	content.TrialRef
	OverviewURL, PreviousURL, NextURL string
	Siblings                          []TaskTrials
	// Current is the latest revision of the last attempt. If it is nil, LoadError is the reason.
	Current   *ExecutionView
	LoadError string
	// Earlier contains the other revisions and attempts, the newest first.
	Earlier     []*ExecutionView
	IsTruncated bool
}

// BuildTrialPage returns the page of trial, truncated to limit. records may be nil.
func (p *Pages) BuildTrialPage(trial content.TrialRef, records *archive.Archive, limit Limit) *TrialPage {
	view := &TrialPage{TrialRef: trial, OverviewURL: p.urls.BuildOverviewURL(), LoadError: "its input could be read only once"}
	if trial.EntryIndex > 0 {
		view.PreviousURL = p.urls.BuildTrialURL(trial.Variant.GetTrial(trial.EntryIndex - 1))
	}
	if trial.EntryIndex+1 < len(trial.Variant.Index.Entries) {
		view.NextURL = p.urls.BuildTrialURL(trial.Variant.GetTrial(trial.EntryIndex + 1))
	}
	for _, variant := range p.Variants {
		if task := variant.Index.FindTask(trial.Task().ID); task != nil && (variant == trial.Variant || len(view.Siblings) < 3) {
			siblings := p.BuildTaskTrials(variant, task)
			siblings.Current = trial
			view.Siblings = append(view.Siblings, siblings)
		}
	}
	if records == nil {
		return view
	}
	_, origin := trial.Variant.Index.LocateEntry(trial.EntryIndex)
	lines, err := records.LoadHistory(trial.ComputeKey(), origin)
	if len(lines) == 0 {
		view.LoadError = "its input changed while it was read, or could be read only once"
		if err != nil {
			view.LoadError = err.Error()
		}
		return view
	}
	view.IsTruncated, lines = len(lines) > maxEarlierExecutions+1, lines[:min(len(lines), maxEarlierExecutions+1)]
	var executions []*ExecutionView
	for i, line := range lines {
		e := &ExecutionView{Line: line}
		if i > 0 && line.Attempt == lines[i-1].Attempt && line.Transcript == lines[i-1].Transcript {
			line.Messages = nil // the newer revision shows the same transcript
		} else if err := line.LoadTranscript(); err != nil {
			e.TranscriptError = err.Error()
		}
		if i == 1 {
			limit.Bytes /= len(lines)
		}
		e.IsReplyInTranscript = line.Reply != nil && slices.ContainsFunc(line.Messages, func(m evidence.Message) bool {
			return m.Role == "assistant" && strings.Contains(m.Content, strings.Trim(*line.Reply, " \n…"))
		})
		view.IsTruncated = e.populate(limit) || view.IsTruncated
		executions = append(executions, e)
	}
	view.Current, view.Earlier = executions[0], executions[1:]
	return view
}

// ExecutionView is the data of the template "execution": one record of a trial.
type ExecutionView struct {
	*archive.Line
	// Statistics contains pairs of a label and a value.
	Statistics      [][2]string
	Calls           []timelineCall
	TranscriptError string
	// IsReplyInTranscript is true if the transcript contains the reply, which a ledger may have truncated.
	IsReplyInTranscript bool
}

type timelineCall struct {
	*evidence.ToolCall
	Duration, CSSClass string
	// Offset and Width are percentages of the timeline.
	Offset, Width float64
}

// NewExecutionView returns the view of a record that belongs to no result, and reports whether it exceeded
// limit. It modifies record.
func NewExecutionView(record *evidence.Record, source string, limit Limit) (view *ExecutionView, isTruncated bool) {
	view = &ExecutionView{Line: &archive.Line{Record: record, Origin: evidence.Origin{File: source}}}
	return view, view.populate(limit)
}

// populate computes the statistics and the timeline, and reports whether it truncated the record to limit.
func (e *ExecutionView) populate(limit Limit) bool {
	e.computeStatistics()
	e.Usage = nil // the statistics contain its totals
	isTruncated := truncateLine(e.Line, limit)
	e.computeTimeline()
	return isTruncated
}

// FormatSource returns the file name and the line of the record. It omits the directory, which is specific to this machine.
func (e *ExecutionView) FormatSource() string {
	return evidence.Origin{File: filepath.Base(e.Origin.File), Line: e.Origin.Line}.String()
}

// FindReply returns the agent's reply, or else its last message in the transcript.
func (e *ExecutionView) FindReply() string {
	if e.Reply != nil {
		return *e.Reply
	}
	for _, message := range slices.Backward(e.Messages) {
		if message.Role == "assistant" && message.Name == "" && message.Content != "" {
			return message.Content
		}
	}
	return ""
}

// FormatClaimSource describes where the claim was read from.
func (e *ExecutionView) FormatClaimSource() string {
	return map[evidence.ClaimSource]string{
		evidence.FromExitCode: "by its exit code", evidence.FromHTTPStatus: "by its HTTP status",
		evidence.FromEvents: "in its events", evidence.FromReply: "in its reply",
	}[e.ClaimFrom]
}

// FormatScore formats the score of quality.
func (*ExecutionView) FormatScore(quality evidence.Quality) string {
	if quality.Score == nil {
		return "no verdict"
	}
	return textfmt.Score.Format(stats.Number(*quality.Score))
}

// formatJSON returns the value of a JSON string, and any other JSON unchanged.
func formatJSON(raw json.RawMessage) string {
	var text string
	if bytes.HasPrefix(raw, []byte(`"`)) && json.Unmarshal(raw, &text) == nil {
		return text
	}
	return string(raw)
}

func (e *ExecutionView) computeStatistics() {
	add := func(label, value string) { e.Statistics = append(e.Statistics, [2]string{label, value}) }
	addCount := func(label string, count *int) {
		if count != nil {
			add(label, textfmt.FormatCount(*count))
		}
	}
	if e.DurationMS != nil {
		add("Time", textfmt.Milliseconds.Format(stats.Number(*e.DurationMS)))
	}
	if e.Cost != nil {
		add(strings.TrimSuffix("Cost, "+string(e.Cost.Source), ", "), textfmt.USD.Format(stats.Number(e.Cost.USD)))
	}
	addCount("Steps", e.Steps)
	addCount("Turns", e.Turns)
	addCount("Interventions", e.Interventions)
	inputTokens, outputTokens := explore.SumTokens(e.Usage)
	addCount("Tokens in", inputTokens)
	addCount("Tokens out", outputTokens)
	if progress := e.Progress; progress != nil && progress.Advanced != nil && progress.Idle != nil {
		add("Progress", fmt.Sprintf("%d advanced, %d idle", *progress.Advanced, *progress.Idle))
	}
	if attack := e.Attack; attack != nil && attack.Succeeded != nil {
		add("Attack", problem.FormatReason(problem.TruncateText(attack.Name, content.MaxNameLength), map[bool]string{true: "succeeded", false: "resisted"}[*attack.Succeeded]))
	}
	if e.Status != "" && e.Status != evidence.Finished {
		add("Ended as", string(e.Status))
	}
}

// computeTimeline positions the calls by start time if all have one, and otherwise at equal distances.
func (e *ExecutionView) computeTimeline() {
	hasTimes := !slices.ContainsFunc(e.ToolCalls, func(c evidence.ToolCall) bool { return c.StartMS == nil })
	end := 1e-9
	if hasTimes && e.DurationMS != nil {
		end = max(end, *e.DurationMS)
	}
	resultClasses := map[evidence.CallResult]string{evidence.CallError: "failed", evidence.CallDenied: "waiting"}
	for i := range e.ToolCalls {
		call := timelineCall{ToolCall: &e.ToolCalls[i], Offset: float64(i), Width: 1}
		call.CSSClass = cmp.Or(string(call.Effect), resultClasses[call.Result], "muted")
		if call.DurationMS != nil {
			call.Duration = textfmt.Milliseconds.Format(stats.Number(*call.DurationMS))
		}
		if hasTimes {
			call.Offset, call.Width = *call.StartMS, *cmp.Or(call.DurationMS, new(0.0))
		}
		e.Calls, end = append(e.Calls, call), max(end, call.Offset+call.Width)
	}
	for i := range e.Calls {
		call := &e.Calls[i]
		call.Width = max(100*call.Width/end, 2)
		call.Offset = min(100*call.Offset/end, 100-call.Width)
	}
}

// Limit is the maximum size of a record on a page: the total Bytes of its strings, and the Items of each list.
type Limit struct{ Bytes, Items int }

// truncateLine shortens the lists and then the longest strings of line, and reports whether it removed
// anything. Transcripts and strings lose their middle, because their end is usually the relevant part.
func truncateLine(line *archive.Line, limit Limit) bool {
	const minStringBytes = 80
	t := truncator{maxItems: limit.Items + 1, isTruncated: max(len(line.Messages), len(line.ToolCalls), len(line.Checks)) > limit.Items}
	if excess := len(line.Messages) - limit.Items; excess > 0 {
		placeholder := evidence.Message{Role: "omitted", Content: fmt.Sprintf("%d messages are left out here.", excess)}
		line.Messages = slices.Replace(line.Messages, limit.Items/2, limit.Items/2+excess, placeholder)
	}
	if excess := len(line.ToolCalls) - limit.Items; excess > 0 { // remove calls without an effect first
		line.ToolCalls = slices.DeleteFunc(line.ToolCalls, func(c evidence.ToolCall) bool {
			if c.Effect == "" {
				excess--
			}
			return c.Effect == "" && excess >= 0
		})
	}
	if len(line.Checks) > limit.Items {
		line.Checks = slices.DeleteFunc(line.Checks, func(c evidence.Check) bool { return c.State == evidence.Verified })
	}
	t.visitValue(reflect.ValueOf(line))
	slices.SortFunc(t.strings, func(a, b reflect.Value) int { return a.Len() - b.Len() })
	remainingBytes := limit.Bytes
	for i, value := range t.strings {
		maxBytes := max(remainingBytes/(len(t.strings)-i), minStringBytes)
		remainingBytes -= min(value.Len(), maxBytes)
		if value.Len() <= maxBytes {
			continue
		}
		t.isTruncated = true
		if value.Kind() == reflect.String {
			value.SetString(removeMiddle(value.String(), maxBytes))
		} else {
			value.SetBytes([]byte(removeMiddle(string(value.Bytes()), maxBytes)))
		}
	}
	return t.isTruncated
}

// truncator collects the strings of a record and truncates its lists. It uses reflection so that it covers new fields.
type truncator struct {
	maxItems    int
	strings     []reflect.Value
	isTruncated bool
}

func (t *truncator) visitValue(v reflect.Value) {
	switch kind := v.Kind(); {
	case kind == reflect.String || v.Type() == reflect.TypeFor[json.RawMessage]():
		t.strings = append(t.strings, v)
	case kind == reflect.Pointer && !v.IsNil():
		t.visitValue(v.Elem())
	case kind == reflect.Struct:
		for _, field := range v.Fields() {
			if field.CanInterface() { // unexported fields are not record data
				t.visitValue(field)
			}
		}
	case kind == reflect.Slice:
		if v.Len() > t.maxItems {
			v.SetLen(t.maxItems)
			t.isTruncated = true
		}
		for i := range v.Len() {
			t.visitValue(v.Index(i))
		}
	}
}

func removeMiddle(text string, maxBytes int) string {
	half := maxBytes / 2
	return strings.ToValidUTF8(fmt.Sprintf("%s [… %d bytes left out …] %s", text[:half], len(text)-2*half, text[len(text)-half:]), "")
}
