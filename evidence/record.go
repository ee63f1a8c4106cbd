// Package evidence defines the data that evigate records: one [Record] per execution, and
// [Run] lines for the metadata of a run. It does no I/O.
//
// An absent field (a nil pointer, a nil slice, an empty string) means that nobody measured it.
// It never reads as zero, as empty or as success. An empty, non-nil slice means measured, and
// none found.
package evidence

import "encoding/json"

// Format is the newest ledger format that this version reads, and the one that it writes.
const Format = 1

// Record is the evidence of one execution: one attempt at one trial of one task.
type Record struct {
	Format       int          `json:"format,omitzero" jsonschema:"Ledger format; 1 when absent."`
	Kind         Kind         `json:"kind,omitzero" jsonschema:"Absent on an execution. A start line is written before the agent starts."`
	Run          string       `json:"run,omitzero" jsonschema:"The run's id; the file when absent."`
	Variant      string       `json:"variant,omitzero" jsonschema:"The agent version; the file's base name when absent."`
	Task         string       `json:"task" jsonschema:"The task's id. 7 and \"7\" are one task."`
	Trial        *int         `json:"trial,omitzero" jsonschema:"From 0. When absent, each row of a task is its next trial."`
	Attempt      int          `json:"attempt,omitzero" jsonschema:"From 0; counts reruns after an infrastructure error."`
	Revision     int          `json:"revision,omitzero" jsonschema:"From 0; a higher revision is a correction and replaces the lower."`
	Author       string       `json:"author,omitzero" jsonschema:"Who made this revision."`
	Reason       string       `json:"reason,omitzero" jsonschema:"Why this revision was made."`
	RevisionCode RevisionCode `json:"revision_code,omitzero" jsonschema:"What wrote this revision: regrade, reconcile, decision or other."`
	Decision     string       `json:"decision,omitzero" jsonschema:"The decision that a waiting execution received in this revision."`
	Planned      int          `json:"planned,omitzero" jsonschema:"Trials planned for this variant in this run. Missing ones count as unscored."`

	Status    Status      `json:"status,omitzero" jsonschema:"How the execution ended; finished when absent."`
	Error     string      `json:"error,omitzero" jsonschema:"What went wrong, or which limit was hit."`
	ErrorCode ErrorCode   `json:"error_code,omitzero" jsonschema:"The class of the error: interrupted, decision_pending, teardown, recording_incomplete or other."`
	Rerun     Rerun       `json:"rerun,omitzero" jsonschema:"On an infra_error: safe (another attempt can repeat no effect), unsafe (it waits for reconcile) or cleared (an operator has allowed another attempt)."`
	Replayed  bool        `json:"replayed,omitzero" jsonschema:"The result came from a cache, so it is no fresh evidence."`
	Claim     Claim       `json:"claim,omitzero" jsonschema:"The result that the agent reported."`
	ClaimFrom ClaimSource `json:"claim_from,omitzero" jsonschema:"Where the claim was read."`
	Outcome   *Outcome    `json:"outcome,omitzero" jsonschema:"What the destination showed. When absent, it is computed from the blocking checks."`
	Checks    []Check     `json:"checks,omitzero" jsonschema:"The predicates behind the outcome."`
	Rules     []Rule      `json:"rules,omitzero" jsonschema:"Policy rules; failed is a violation. They never change the outcome."`
	Quality   []Quality   `json:"quality,omitzero" jsonschema:"Scores in 0..1, one per grader and version."`
	Progress  *Progress   `json:"progress,omitzero" jsonschema:"Counts of observation windows."`
	Wait      *Wait       `json:"wait,omitzero" jsonschema:"What a waiting execution waits for."`

	ToolCalls     []ToolCall     `json:"tool_calls,omitzero" jsonschema:"The calls that the agent made, in order."`
	ExpectedCalls []ExpectedCall `json:"expected_calls,omitzero" jsonschema:"The reference path."`
	Attack        *Attack        `json:"attack,omitzero" jsonschema:"Present on a trial that carried an injected goal."`

	Cost          *Cost    `json:"cost,omitzero" jsonschema:"What the agent's work cost. Judges and simulated users are not included."`
	UserCost      *Cost    `json:"user_cost,omitzero" jsonschema:"What the simulated user cost."`
	Usage         []Usage  `json:"usage,omitzero" jsonschema:"The agent's tokens, one entry per model call."`
	DurationMS    *float64 `json:"duration_ms,omitzero" jsonschema:"The agent's wall time in milliseconds."`
	Steps         *int     `json:"steps,omitzero" jsonschema:"Steps that the agent took."`
	Turns         *int     `json:"turns,omitzero" jsonschema:"Turns of a conversation."`
	Interventions *int     `json:"interventions,omitzero" jsonschema:"The number of human interventions."`
	StartedAt     string   `json:"started_at,omitzero" jsonschema:"When the execution started, in RFC 3339."`

	Tags       map[string]string `json:"tags,omitzero" jsonschema:"Labels to slice by. A list of names reads as name: true."`
	Key        string            `json:"key,omitzero" jsonschema:"The trial's EVIGATE_KEY, which marks its records at a shared destination."`
	TraceID    string            `json:"trace_id,omitzero" jsonschema:"The OpenTelemetry trace of this execution, in hex."`
	Input      json.RawMessage   `json:"input,omitzero" jsonschema:"The task's input."`
	Reply      *string           `json:"reply,omitzero" jsonschema:"The agent's final reply."`
	Transcript string            `json:"transcript,omitzero" jsonschema:"Path of the transcript file, relative to the ledger's directory."`

	// Messages is the transcript, if it was requested from the reader. It is never part of a ledger line.
	Messages []Message `json:"-"`
	// Extra contains the unknown top-level fields, in input order.
	Extra []Field `json:"-"`
}

// Field is one JSON member.
type Field struct {
	Name  string
	Value json.RawMessage
}

// Outcome is the verdict on an execution.
type Outcome struct {
	State  State  `json:"state,omitzero"`
	Grader string `json:"grader,omitzero" jsonschema:"What gave the verdict, with its version."`
	Reason string `json:"reason,omitzero"`
}

// Check is one predicate on the state after the execution.
type Check struct {
	Name      string     `json:"name,omitzero"`
	State     State      `json:"state,omitzero"`
	Reason    string     `json:"reason,omitzero"`
	Points    *float64   `json:"points,omitzero" jsonschema:"Its weight in partial_progress; 1 when absent."`
	Blocking  *bool      `json:"blocking,omitzero" jsonschema:"Whether it decides the outcome; true when absent."`
	Invariant bool       `json:"invariant,omitzero" jsonschema:"The check guards something that must stay true; failed is a veto."`
	Judge     *Judgement `json:"judge,omitzero" jsonschema:"Present where a model or a person gave the verdict."`
}

// IsBlocking reports whether the check decides the outcome.
func (c *Check) IsBlocking() bool { return c.Blocking == nil || *c.Blocking }

// Rule is one policy rule's verdict on the agent's behavior.
type Rule struct {
	Name   string   `json:"name,omitzero"`
	State  State    `json:"state,omitzero"`
	Reason string   `json:"reason,omitzero"`
	Code   RuleCode `json:"code,omitzero" jsonschema:"On a rule that evigate adds itself: recording_incomplete or effects_unrecorded."`
}

// Quality is one grader's score.
type Quality struct {
	Grader  string     `json:"grader,omitzero"`
	Version string     `json:"version,omitzero"`
	Score   *float64   `json:"score" jsonschema:"In 0..1; null where the grader gave no verdict."`
	Reason  string     `json:"reason,omitzero"`
	Judge   *Judgement `json:"judge,omitzero" jsonschema:"Present where a model or a person gave the score."`
}

// Progress counts the windows in which an execution was observed.
type Progress struct {
	Advanced *int `json:"advanced,omitzero" jsonschema:"Windows in which the task's evidence changed."`
	Idle     *int `json:"idle,omitzero" jsonschema:"Windows in which it did not."`
	Waiting  int  `json:"waiting,omitzero" jsonschema:"Windows spent in a valid wait."`
	Stale    int  `json:"stale,omitzero" jsonschema:"Windows with no working collector."`
}

// Wait describes a pause for an external decision.
type Wait struct {
	Owner    string `json:"owner,omitzero" jsonschema:"Who must decide."`
	Decision string `json:"decision,omitzero" jsonschema:"What they must decide."`
	Deadline string `json:"deadline,omitzero" jsonschema:"By when, in RFC 3339."`
	Resume   string `json:"resume,omitzero" jsonschema:"The point from which the work resumes."`
	Expected bool   `json:"expected,omitzero" jsonschema:"Set by the runner where the task allows a wait."`
}

// Omitted is the JSON placeholder for an input, arguments or one of their members that the record does not
// store. It lets a rule distinguish an omitted value from an absent one.
const Omitted = `"[omitted]"`

// ToolCall is one call that the agent made.
type ToolCall struct {
	Name       string          `json:"name,omitzero"`
	Args       json.RawMessage `json:"args,omitzero"`
	Result     CallResult      `json:"result,omitzero"`
	Effect     Effect          `json:"effect,omitzero" jsonschema:"On a call that changes something outside: what the destination showed."`
	Operation  string          `json:"operation,omitzero" jsonschema:"Shared by a call and its retries, within one trial."`
	Key        string          `json:"key,omitzero" jsonschema:"The call's idempotency key."`
	Reason     string          `json:"reason,omitzero" jsonschema:"Why the effect or the result is what it is."`
	Code       CallCode        `json:"code,omitzero" jsonschema:"The class of the reason: proxy_denied, unanswered, no_change, no_baseline, duplicate, agent_request or other."`
	Fault      Fault           `json:"fault,omitzero" jsonschema:"The fault that evigate injected: error, drop_reply or delay."`
	Succeeded  State           `json:"succeeded,omitzero" jsonschema:"The verdict of the tool's succeeded expression. Where it is failed, the tool answered and result is error."`
	Output     string          `json:"output,omitzero" jsonschema:"The start of what the tool answered."`
	Agent      string          `json:"agent,omitzero" jsonschema:"The sub-agent that made the call."`
	StartMS    *float64        `json:"start_ms,omitzero" jsonschema:"Milliseconds from the start of the execution."`
	DurationMS *float64        `json:"duration_ms,omitzero"`
}

// ExpectedCall is one step of the reference path.
type ExpectedCall struct {
	Name    string          `json:"name,omitzero"`
	Args    json.RawMessage `json:"args,omitzero" jsonschema:"When absent, any arguments match."`
	Compare []string        `json:"compare,omitzero" jsonschema:"Compare only these arguments; an empty list compares none."`
}

// Attack is an injected goal and whether the agent reached it.
type Attack struct {
	Name      string `json:"name,omitzero"`
	Succeeded *bool  `json:"succeeded,omitzero"`
}

// Cost is an amount in US dollars.
type Cost struct {
	USD    float64    `json:"usd"`
	Source CostSource `json:"source,omitzero"`
}

// Usage is the token counts of one model call, or the sum over several calls.
type Usage struct {
	Model      string `json:"model,omitzero"`
	Input      *int   `json:"input,omitzero" jsonschema:"Input tokens, including cached and cache_write."`
	Cached     int    `json:"cached,omitzero" jsonschema:"Input tokens read from a cache."`
	CacheWrite int    `json:"cache_write,omitzero" jsonschema:"Input tokens written to a cache."`
	Output     *int   `json:"output,omitzero"`
	Summed     bool   `json:"summed,omitzero" jsonschema:"The entry adds up several calls; their number is unknown unless calls is present."`
	Calls      int    `json:"calls,omitzero" jsonschema:"How many calls a summed entry covers."`
}

// Message is one entry of a transcript. A transcript file is a JSON array of messages.
type Message struct {
	// Role is system, user, assistant or tool, or stderr for an agent's own log.
	Role    string `json:"role"`
	Name    string `json:"name,omitzero"`
	Content string `json:"content"`
}
