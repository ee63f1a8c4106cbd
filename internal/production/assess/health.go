package assess

import (
	"fmt"
	"slices"
	"time"

	"github.com/evigate/evigate/gate"
	"github.com/evigate/evigate/internal/production/store"
	"github.com/evigate/evigate/metric"
)

// State is the health of an agent or a signal. Only Healthy is good, and it is not the zero value.
type State string

// The states, from best to worst.
const (
	Unmeasured State = "not_measured" // there is no evidence of this kind
	Healthy    State = "healthy"
	Incomplete State = "incomplete" // evidence is missing or insufficient
	Stale      State = "stale"      // the evidence is old
	Failing    State = "failing"
)

// States lists the states from best to worst.
var States = []State{Unmeasured, Healthy, Incomplete, Stale, Failing}

func compareStates(a, b State) int { return slices.Index(States, a) - slices.Index(States, b) }

func selectWorse(a, b State) State { return slices.MaxFunc([]State{a, b}, compareStates) }

// MaxListed limits each list of dependencies, tools, tags and incidents in an agent's health.
const MaxListed = 30

// Health is the assessment of one agent over the window.
type Health struct {
	Name  string `json:"name"`
	State State  `json:"state"`
	// Runs counts the runs in the window. Sample is the fraction that is verified live, or 0.
	Runs       int        `json:"runs"`
	Sample     float64    `json:"sample,omitzero"`
	LastSeenAt time.Time  `json:"heard_at,omitzero"`
	Signals    []Signal   `json:"signals"`
	Variants   []*Variant `json:"variants"`

	Work    Work               `json:"work"`
	History []Period           `json:"history"`
	Peers   []store.Peer       `json:"dependencies"`
	Tools   []store.Peer       `json:"tools"`
	Tokens  []store.TokenCount `json:"tokens"`
	Kinds   []TagStats         `json:"kinds"`
	// HasSuite is true if Kinds are compared with a suite's tasks.
	HasSuite bool `json:"-"`
}

// CopyAsStale returns a copy of h in which nothing is healthy.
func (h *Health) CopyAsStale() *Health {
	stale := *h
	stale.State, stale.Signals, stale.Variants = selectWorse(h.State, Stale), slices.Clone(h.Signals), nil
	for i := range stale.Signals {
		if stale.Signals[i].State == Healthy {
			stale.Signals[i].State = Stale
		}
	}
	return &stale
}

// Signal is one of outcome, progress, tools, availability, memory and cost.
type Signal struct {
	ID    string `json:"id"`
	Name  string `json:"-"`
	State State  `json:"state"`
	// Figure is the main number. Summary describes it and lists the others.
	Figure  string `json:"figure"`
	Summary string `json:"summary"`
	// Covered of the Eligible runs have evidence for the signal. LatestAt is the time of the latest evidence.
	Covered  int       `json:"covered"`
	Eligible int       `json:"eligible"`
	LatestAt time.Time `json:"fresh_at,omitzero"`
	Findings []Finding `json:"findings"`
}

func (s *Signal) addFinding(name string, state State, runs []RunRef, format string, args ...any) {
	s.State, s.Findings = selectWorse(s.State, state), append(s.Findings, Finding{name, state, fmt.Sprintf(format, args...), runs})
}

// Finding is a reason why a signal is not healthy.
type Finding struct {
	// Name identifies the incident. A finding without a name raises no alert.
	Name  string `json:"name,omitzero"`
	State State  `json:"state"`
	Text  string `json:"text"`
	// Runs are the latest runs that caused it.
	Runs []RunRef `json:"runs,omitzero"`
}

// RunRef identifies a run.
type RunRef struct {
	ID     string    `json:"id"`
	Task   string    `json:"task"`
	Trace  string    `json:"trace_id,omitzero"`
	At     time.Time `json:"at"`
	Reason string    `json:"reason,omitzero"`
}

// Variant is one version of an agent, in production and offline.
type Variant struct {
	Name string `json:"name"`
	// Runs counts the evaluated runs, which exclude those in progress or outside the sample.
	Runs int `json:"runs"`
	// Verdict is empty if no gate blocks and no threshold is set.
	Verdict gate.Verdict       `json:"verdict,omitzero"`
	Gates   []gate.Gate        `json:"gates"`
	Metrics []MetricComparison `json:"metrics"`
	// Offline is the verdict of the release run.
	Offline gate.Verdict `json:"offline_verdict,omitzero"`
	// Change describes what the change alert monitors.
	Change string `json:"change_alert"`
}

// MetricComparison is one metric in production, with its offline value if there is one.
type MetricComparison struct {
	ID      string        `json:"id"`
	Live    *metric.Value `json:"production"`
	Offline *metric.Value `json:"offline,omitzero"`
	// Drift is "worse" or "better" if the two intervals do not overlap.
	Drift string `json:"drift,omitzero"`
}

// Work counts the unfinished runs.
type Work struct {
	Working   int `json:"working"`
	Verifying int `json:"verifying"`
	Waiting   int `json:"waiting"`
	Overdue   int `json:"overdue"`
	Stuck     int `json:"stuck"`
	// Waits are the waiting and overdue runs with the earliest deadlines.
	Waits []Wait `json:"waits"`
}

// Wait is a run that waits for a decision. Deadline is zero if it is invalid.
type Wait struct {
	Run      RunRef    `json:"run"`
	Owner    string    `json:"owner"`
	Decision string    `json:"decision"`
	Deadline time.Time `json:"deadline,omitzero"`
	Overdue  bool      `json:"overdue"`
}

// Period counts the scored runs in one interval of the window.
type Period struct {
	From     time.Time `json:"from"`
	Verified int       `json:"verified"`
	Scored   int       `json:"scored"`
}

// TagStats counts the production runs and the suite's tasks that have one value of one tag.
type TagStats struct {
	Tag    string `json:"tag"`
	Value  string `json:"value"`
	Runs   int    `json:"runs"`
	Failed int    `json:"failed"`
	Tasks  int    `json:"tasks"`
	// Example is the id of the latest failed run, or else of the first run.
	Example string `json:"example"`
}
