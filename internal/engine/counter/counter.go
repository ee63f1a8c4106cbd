// Package counter lists the numbers that the engine extracts from a record and sums by task.
package counter

// ID identifies a counter.
type ID uint8

// Counters summed over every attempt of a trial.
const (
	Errored ID = iota
	Priced
	USD
	Estimated
	CallsRecorded
	Calls
	CallsOK
	CallsError
	CallsDenied
	CallsRepeated
	Operations
	OperationsOK
	WithEffects
	EffectsVerified
	EffectsFailed
	EffectsUnknown
	EffectOperations
	FailedOperations
	DuplicateEffects
	RulesChecked
	RulesUnchecked
	Violations
	InputKnown
	InputTokens
	OutputKnown
	OutputTokens
	ModelCallsKnown
	ModelCalls
	UnjudgedViolations // failed invariant checks that no model judge decided

	// Counters that only a trial's last attempt adds. Count is the number of counters.
	Claims
	Done
	ExitClaims
	PassedAll
	HasPoints
	Partial
	Observed
	Advanced
	Idle
	Stale
	Timed
	Duration
	StepsKnown
	Steps
	InterventionsKnown
	Intervened
	HasPath
	PathExact
	PathInOrder
	PathAnyOrder
	PathToolsUsed
	PathExpected
	PathMade
	PathMatched
	PathNamed
	Attacked
	AttackKnown
	AttackSucceeded
	HasInvariants
	ExpectedWait
	JudgesDecide
	Count
)

// EveryAttempt is the bit set of the counters that are summed over every attempt.
const EveryAttempt uint64 = 1<<Claims - 1

// Fractional is the bit set of the counters that are not integers. All others are truncated when stored.
const Fractional uint64 = 1<<USD | 1<<Partial | 1<<Duration

// Flags is the bit set of the counters that are 0 or 1 for one execution.
const Flags uint64 = 1<<Errored | 1<<Priced | 1<<Estimated | 1<<CallsRecorded | 1<<WithEffects |
	1<<RulesChecked | 1<<RulesUnchecked | 1<<Violations | 1<<InputKnown | 1<<OutputKnown |
	1<<ModelCallsKnown | 1<<Claims | 1<<Done | 1<<ExitClaims | 1<<PassedAll | 1<<HasPoints |
	1<<Observed | 1<<Timed | 1<<StepsKnown | 1<<InterventionsKnown | 1<<Intervened | 1<<HasPath |
	1<<PathExact | 1<<PathInOrder | 1<<PathAnyOrder | 1<<PathToolsUsed | 1<<Attacked |
	1<<AttackKnown | 1<<AttackSucceeded | 1<<HasInvariants | 1<<ExpectedWait | 1<<JudgesDecide
