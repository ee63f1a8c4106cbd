package evidence

// Each code in this file accompanies a message, so that no program has to match the message text. A producer
// sets both. An unlisted code is valid and has no effect.

// ErrorCode classifies [Record.Error].
type ErrorCode string

// The error codes.
const (
	ErrorOther           ErrorCode = "other"            // none of the cases below
	ErrorInterrupted     ErrorCode = "interrupted"      // evigate or its worker ended before the execution did
	ErrorDecisionPending ErrorCode = "decision_pending" // a waiting execution received its decision and has no record yet
	ErrorTeardown        ErrorCode = "teardown"         // a teardown command failed

	// ErrorRecordingIncomplete means that tool calls count as not recorded, in a suite that does not depend on them.
	ErrorRecordingIncomplete ErrorCode = "recording_incomplete"
)

// Rerun specifies whether an execution that ended in an infrastructure error may have another attempt.
type Rerun string

// The rerun states.
const (
	RerunSafe    Rerun = "safe"    // another attempt can repeat no effect
	RerunUnsafe  Rerun = "unsafe"  // another attempt needs reconcile first
	RerunCleared Rerun = "cleared" // an operator has allowed another attempt
)

// RevisionCode classifies [Record.Reason]: it names the operation that wrote a revision.
type RevisionCode string

// The revision codes.
const (
	RevisionOther     RevisionCode = "other"
	RevisionRegrade   RevisionCode = "regrade"
	RevisionReconcile RevisionCode = "reconcile"
	RevisionDecision  RevisionCode = "decision" // [Record.Decision] contains the decision
)

// CallCode classifies [ToolCall.Reason].
type CallCode string

// The call codes.
const (
	CallOther        CallCode = "other"         // none of the cases below
	CallProxyDenied  CallCode = "proxy_denied"  // evigate's proxy did not forward the call
	CallUnanswered   CallCode = "unanswered"    // the tool had not answered when the execution ended
	CallNoChange     CallCode = "no_change"     // the lookup shows that the call changed nothing
	CallNoBaseline   CallCode = "no_baseline"   // the effect is present, and no reading shows that it was absent before the trial
	CallDuplicate    CallCode = "duplicate"     // the destination shows the effect more than once
	CallAgentRequest CallCode = "agent_request" // the entry is an unanswered request to an HTTP agent, and no tool call
)

// Fault is the fault that evigate injected into a call. The zero value is none.
type Fault string

// The injected faults.
const (
	FaultError     Fault = "error"      // the call was answered with an error and never forwarded
	FaultDropReply Fault = "drop_reply" // the tool answered, and the agent received a timeout
	FaultDelay     Fault = "delay"      // the answer was delayed
)

// RuleCode marks a [Rule] that evigate adds itself. The zero value is a rule of the suite or policy.
type RuleCode string

// The rule codes.
const (
	RuleRecordingIncomplete RuleCode = "recording_incomplete" // some tool calls may be missing from the record
	RuleEffectsUnrecorded   RuleCode = "effects_unrecorded"   // the suite verifies effects, and no tool calls were recorded
)

// SetError sets the error message and its code.
func (r *Record) SetError(code ErrorCode, message string) {
	if message == "" {
		code = ""
	}
	r.ErrorCode, r.Error = code, message
}
