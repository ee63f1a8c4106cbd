package rundir

import (
	"cmp"
	"crypto/rand"
	"strconv"
	"strings"
	"time"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/suite"
)

const timestampLayout = "20060102-150405"

// NewRunID returns a unique id that starts with the current time.
func NewRunID() string {
	return time.Now().UTC().Format(timestampLayout) + "-" + strings.ToLower(rand.Text()[:8])
}

// TrialID identifies a trial within a run.
type TrialID struct {
	Variant string `json:"variant"`
	Task    string `json:"task"`
	Trial   int    `json:"trial"`
}

// Compare orders trials by variant, task and trial number.
func (id TrialID) Compare(other TrialID) int {
	return cmp.Or(strings.Compare(id.Variant, other.Variant), strings.Compare(id.Task, other.Task), id.Trial-other.Trial)
}

// String formats the trial for a message.
func (id TrialID) String() string { return id.Variant + " " + id.Task + "#" + strconv.Itoa(id.Trial) }

// ExecutionID identifies one attempt of a trial. An idle execution has no Variant.
type ExecutionID struct {
	Run string `json:"run"`
	TrialID
	Attempt int `json:"attempt"`
	// Round distinguishes the idle executions of a task after the first.
	Round int `json:"round,omitzero"`
}

// GetExecutionID returns the id of a record that a run wrote.
func GetExecutionID(r *evidence.Record) ExecutionID {
	return ExecutionID{Run: r.Run, TrialID: TrialID{r.Variant, r.Task, *r.Trial}, Attempt: r.Attempt}
}

// ComputeKey returns EVIGATE_KEY. A trial's attempts share it, so it can serve as an idempotency key.
// It starts with a letter so that it is a valid table or schema name.
func (id *ExecutionID) ComputeKey() string {
	return "t" + suite.ComputeDigest(id.Run, cmp.Or(id.Variant, "\x00idle "+strconv.Itoa(id.Round)), id.Task, strconv.Itoa(id.Trial))
}

// FormatName returns the base name of the execution's files. It contains no user text.
func (id *ExecutionID) FormatName() string {
	name := id.ComputeKey() + "-" + strconv.Itoa(id.Attempt)
	if id.Round > 0 {
		name += "-idle-" + strconv.Itoa(id.Round)
	}
	return name
}
