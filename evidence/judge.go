package evidence

import (
	"fmt"
	"slices"
	"time"

	"github.com/evigate/evigate/internal/bounds"
	"github.com/evigate/evigate/internal/problem"
)

// Judgement identifies the model or person that produced a verdict.
type Judgement struct {
	Name    string   `json:"name,omitzero" jsonschema:"The name under which the judge is calibrated, where that is not the check's or grader's own."`
	Model   string   `json:"model,omitzero" jsonschema:"The model, as its server named it. Several are joined by ' + '."`
	Person  string   `json:"person,omitzero" jsonschema:"Who decided a check that is a person's to decide."`
	Pin     string   `json:"pin,omitzero" jsonschema:"A hash of the judge's model, prompt and rubric."`
	Prompt  string   `json:"prompt,omitzero" jsonschema:"The judge's system prompt. Each question is added at its end."`
	Version string   `json:"version,omitzero" jsonschema:"The rubric's version."`
	Source  string   `json:"source,omitzero" jsonschema:"What was read: reply, transcript, or file and a name."`
	Subject string   `json:"subject,omitzero" jsonschema:"Path of the stored copy of what was read, relative to the ledger's directory."`
	ReadBy  []string `json:"read_by,omitzero" jsonschema:"The rules and scores that could read this verdict. A gate then depends on it even if it does not block."`
	Answers []Answer `json:"answers,omitzero" jsonschema:"One for each question."`
	Cost    *Cost    `json:"cost,omitzero" jsonschema:"What the verdict cost; never part of the agent's cost."`
	Usage   []Usage  `json:"usage,omitzero" jsonschema:"The judge's tokens; never part of the agent's."`
}

// IsByModel reports whether the verdict was requested from a model. It is false for a nil Judgement.
func (j *Judgement) IsByModel() bool { return j != nil && (j.Model != "" || j.Pin != "") }

// Answer is the verdict on one yes-or-no question: verified for yes, failed for no.
type Answer struct {
	Question string `json:"question"`
	State    State  `json:"state,omitzero"`
	Votes    []Vote `json:"votes,omitzero" jsonschema:"The answer of each model or person."`
}

// Vote is the answer of one model or person.
type Vote struct {
	By     string `json:"by"`
	State  State  `json:"state,omitzero"`
	Reason string `json:"reason,omitzero"`
	Cached bool   `json:"cached,omitzero" jsonschema:"The same input had been judged before, so this cost nothing."`
	At     string `json:"at,omitzero" jsonschema:"When a person gave it, in RFC 3339."`
}

// Calibration compares a judge's verdicts with human labels. It stores counts, from which readers compute the
// agreement.
type Calibration struct {
	Judge  string      `json:"judge" jsonschema:"The name of the check or quality grader."`
	Pin    string      `json:"pin" jsonschema:"The judge's pin when it was calibrated."`
	Models []string    `json:"models,omitzero" jsonschema:"The models that answered, as their servers named them."`
	Joint  bool        `json:"joint,omitzero" jsonschema:"It counts whole trials that passed their other checks, with all blocking judges as one."`
	Run    string      `json:"run,omitzero" jsonschema:"The run whose outputs were labelled."`
	At     string      `json:"at,omitzero" jsonschema:"When it was made, in RFC 3339. For one pin the newest applies."`
	By     []string    `json:"by,omitzero" jsonschema:"Who gave the labels."`
	Tasks  []Confusion `json:"tasks" jsonschema:"The counts of each labelled task."`
}

// Confusion counts a judge's verdicts against people's labels.
type Confusion struct {
	TruePass  int `json:"true_pass,omitzero" jsonschema:"Both passed it."`
	FalseFail int `json:"false_fail,omitzero" jsonschema:"People passed it and the judge failed it."`
	FalsePass int `json:"false_pass,omitzero" jsonschema:"People failed it and the judge passed it."`
	TrueFail  int `json:"true_fail,omitzero" jsonschema:"Both failed it."`
}

// Validate returns an error if the pin, the time or a count is invalid.
func (c *Calibration) Validate() error {
	const remedy = "create it again with evigate calibrate"
	if _, err := time.Parse(time.RFC3339, c.At); c.Pin == "" || c.At != "" && err != nil {
		return problem.New(fmt.Sprintf("the calibration of %q has no pin, or a time that is not RFC 3339", c.Judge), remedy)
	}
	for _, t := range c.Tasks {
		if counts := []int{t.TruePass, t.FalseFail, t.FalsePass, t.TrueFail}; slices.Min(counts) < 0 || slices.Max(counts) > bounds.MaxIndex {
			return problem.New(fmt.Sprintf("the calibration of %q has a count out of range", c.Judge), remedy)
		}
	}
	return nil
}

// IsNewerThan reports whether c is more recent than other. Ties are broken by content, so the result does not depend
// on read order.
func (c *Calibration) IsNewerThan(other *Calibration) bool {
	a, _ := time.Parse(time.RFC3339, c.At) // an absent time is the oldest
	b, _ := time.Parse(time.RFC3339, other.At)
	if !a.Equal(b) {
		return a.After(b)
	}
	return fmt.Sprint(*c) > fmt.Sprint(*other)
}

// IsDecidedByJudges reports whether only model judges determined the outcome: at least one is blocking, every other
// blocking check is verified, and the outcome equals [ComputeChecksState].
func (r *Record) IsDecidedByJudges() bool {
	judged := false
	for i := range r.Checks {
		switch c := &r.Checks[i]; {
		case !c.IsBlocking():
		case c.Judge.IsByModel():
			judged = true
		case c.State != Verified:
			return false
		}
	}
	return judged && r.State() == ComputeChecksState(r.Checks)
}

// InvalidateJudgedResults sets each rule and score listed in j.ReadBy to unavailable, with reason.
func (r *Record) InvalidateJudgedResults(j *Judgement, reason string) {
	for i := range r.Rules {
		if rule := &r.Rules[i]; slices.Contains(j.ReadBy, rule.Name) {
			rule.State, rule.Reason = Unavailable, reason
		}
	}
	for i := range r.Quality {
		if q := &r.Quality[i]; q.Judge == nil && slices.Contains(j.ReadBy, q.Grader) {
			q.Score, q.Reason = nil, reason
		}
	}
}

// InvalidateUndecidedResults calls [Record.InvalidateJudgedResults] for each judgement that has no verdict. Otherwise a rule such as
// checks.tone != 'failed' would pass when its judge is unreachable.
func (r *Record) InvalidateUndecidedResults() {
	const reason = "it could read %q, which has no verdict"
	for _, c := range r.Checks {
		if c.Judge != nil && c.State != Verified && c.State != Failed {
			r.InvalidateJudgedResults(c.Judge, fmt.Sprintf(reason, c.Name))
		}
	}
	for _, q := range r.Quality {
		if q.Judge != nil && q.Score == nil {
			r.InvalidateJudgedResults(q.Judge, fmt.Sprintf(reason, q.Grader))
		}
	}
}

// HasVerdictChanged reports whether a verdict that is visible to reader, the name of a rule or score, differs
// between r and earlier. The earlier result of reader is then stale.
func (r *Record) HasVerdictChanged(earlier *Record, reader string) bool {
	listVerdicts := func(r *Record) (verdicts []string) {
		for _, c := range r.Checks {
			if c.Judge != nil && slices.Contains(c.Judge.ReadBy, reader) {
				verdicts = append(verdicts, problem.FormatReason(c.Name, string(c.State)))
			}
		}
		for _, q := range r.Quality {
			if q.Judge != nil && q.Score != nil && slices.Contains(q.Judge.ReadBy, reader) {
				verdicts = append(verdicts, fmt.Sprint(q.Grader, ": ", *q.Score))
			}
		}
		return verdicts
	}
	return !slices.Equal(listVerdicts(r), listVerdicts(earlier))
}
