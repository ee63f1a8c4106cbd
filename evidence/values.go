package evidence

import "slices"

// Kind is the type of a ledger line that is not an execution.
type Kind string

// The kinds of line.
const (
	KindStart Kind = "start"
	KindRun   Kind = "run"
)

// State is a verdict. The zero value means [Unavailable], so an unset State never passes.
type State string

// The verdicts.
const (
	Verified    State = "verified"    // the predicate was evaluated at the destination and is true
	Failed      State = "failed"      // the predicate was evaluated and is false
	Unavailable State = "unavailable" // no verdict was possible
)

// Status is how an execution ended. The zero value reads as [Finished].
type Status string

// The statuses.
const (
	Finished   Status = "finished"
	Limit      Status = "limit"
	Waiting    Status = "waiting"
	InfraError Status = "infra_error"
)

// Claim is the result that the agent reported. The zero value is no claim.
type Claim string

// The claims.
const (
	Done    Claim = "done"
	NotDone Claim = "not_done"
)

// ClaimSource is where a claim was read.
type ClaimSource string

// The sources of a claim.
const (
	FromExitCode   ClaimSource = "exit_code"
	FromHTTPStatus ClaimSource = "http_status"
	FromEvents     ClaimSource = "events"
	FromReply      ClaimSource = "reply"
)

// CallResult classifies a tool's response. The zero value means not recorded.
type CallResult string

// The call results.
const (
	CallOK     CallResult = "ok"
	CallError  CallResult = "error"
	CallDenied CallResult = "denied"
)

// Effect is the verdict on a call's side effect at the destination. The zero value is a read-only call.
type Effect string

// The effects.
const (
	EffectVerified Effect = "verified"
	EffectFailed   Effect = "failed"
	EffectUnknown  Effect = "unknown"
)

// CostSource specifies how a cost was obtained.
type CostSource string

// The sources of a cost.
const (
	Billed    CostSource = "billed"
	Estimated CostSource = "estimated"
)

var (
	states       = []State{Verified, Failed, Unavailable}
	statuses     = []Status{Finished, Limit, Waiting, InfraError}
	claims       = []Claim{Done, NotDone}
	claimSources = []ClaimSource{FromExitCode, FromHTTPStatus, FromEvents, FromReply}
	callResults  = []CallResult{CallOK, CallError, CallDenied}
	effects      = []Effect{EffectVerified, EffectFailed, EffectUnknown}
	costSources  = []CostSource{Billed, Estimated}
)

// Values returns the valid non-zero values of State.
func (State) Values() []State { return slices.Clone(states) }

// Values returns the valid non-zero values of Status.
func (Status) Values() []Status { return slices.Clone(statuses) }

// Values returns the valid non-zero values of Claim.
func (Claim) Values() []Claim { return slices.Clone(claims) }

// Values returns the valid non-zero values of ClaimSource.
func (ClaimSource) Values() []ClaimSource { return slices.Clone(claimSources) }

// Values returns the valid non-zero values of CallResult.
func (CallResult) Values() []CallResult { return slices.Clone(callResults) }

// Values returns the valid non-zero values of Effect.
func (Effect) Values() []Effect { return slices.Clone(effects) }

// Values returns the valid non-zero values of CostSource.
func (CostSource) Values() []CostSource { return slices.Clone(costSources) }
