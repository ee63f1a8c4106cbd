package evidence

import (
	"cmp"
	"encoding/json"
	"reflect"
	"slices"

	"github.com/evigate/evigate/internal/bounds"
)

// Run is a ledger line of kind "run", which contains the metadata of a run. A run may have several such lines,
// each with different fields, in any order.
type Run struct {
	Format int    `json:"format,omitzero"`
	Kind   Kind   `json:"kind"`
	Run    string `json:"run,omitzero" jsonschema:"The run's id; the file when absent."`

	Producer  string `json:"producer,omitzero" jsonschema:"The program that ran the trials, with its version."`
	StartedAt string `json:"started_at,omitzero" jsonschema:"In RFC 3339."`
	Suite     string `json:"suite,omitzero" jsonschema:"The suite's name."`
	SuitePath string `json:"suite_path,omitzero" jsonschema:"The suite's file, relative to the ledger's directory."`
	SuiteHash string `json:"suite_hash,omitzero"`
	TasksHash string `json:"tasks_hash,omitzero"`
	Tasks     int    `json:"tasks,omitzero" jsonschema:"Tasks in the suite."`
	Trials    int    `json:"trials,omitzero" jsonschema:"Trials planned for each task."`
	Planned   int    `json:"planned,omitzero" jsonschema:"Trials planned for each variant that has a row in this run."`

	Variants    []RunVariant      `json:"variants,omitzero"`
	Baseline    string            `json:"baseline,omitzero" jsonschema:"The variant that the others are compared with."`
	Graders     map[string]string `json:"graders,omitzero" jsonschema:"The version or hash of each check, rule and grader, by name."`
	Limits      map[string]string `json:"limits,omitzero" jsonschema:"The limits on each trial, by name."`
	Environment map[string]string `json:"environment,omitzero" jsonschema:"What the trials ran on, such as the system and the price table."`
	Policy      json.RawMessage   `json:"policy,omitzero" jsonschema:"The policy that the run was gated with."`

	Tools     []string            `json:"tools,omitzero" jsonschema:"The tool names and patterns that the suite declares."`
	RuleTools map[string][]string `json:"rule_tools,omitzero" jsonschema:"The tool names and patterns in each of the suite's rules, by the rule's name."`

	// Sequence orders the lines of one run that set the same field.
	Sequence     int           `json:"sequence,omitzero" jsonschema:"If two lines of a run set the same field, the higher sequence applies."`
	Idle         *Idle         `json:"idle,omitzero" jsonschema:"What an agent that does nothing scored."`
	Stop         *Stop         `json:"stop,omitzero" jsonschema:"Present where the run was ended on purpose before its last trial."`
	Calibrations []Calibration `json:"calibrations,omitzero" jsonschema:"How well the run's judges agree with people."`
	Invalid      string        `json:"invalid,omitzero" jsonschema:"Why the run's records cannot be trusted, such as a check script that changed. The run cannot pass."`
}

// RunVariant is one agent version in a run.
type RunVariant struct {
	Name    string `json:"name"`
	Version string `json:"version,omitzero" jsonschema:"The agent's version, stated or hashed."`
	Planned int    `json:"planned,omitzero" jsonschema:"Trials planned for this variant."`
	// Fingerprint identifies the agent's content. It does not depend on the variant's name, and is
	// empty in a ledger whose producer did not compute one.
	Fingerprint string `json:"fingerprint,omitzero" jsonschema:"A hash of the agent's settings, resolved environment and source files."`
}

// Idle is the result of running an agent that does nothing, once per task.
type Idle struct {
	Tasks       int      `json:"tasks" jsonschema:"Tasks that it ran."`
	Unavailable int      `json:"unavailable,omitzero" jsonschema:"Tasks on which its checks gave no verdict."`
	Passed      []string `json:"passed" jsonschema:"Tasks that it passed."`
}

// Stop records why a run ended early. It is ignored once every planned trial is recorded.
type Stop struct {
	Cause  string `json:"cause" jsonschema:"stop_early, budget, agent_changed or invalid."`
	Reason string `json:"reason,omitzero"`
}

// Validate returns an error for the first invalid field of the run line.
func (r *Run) Validate() error {
	if err := bounds.CheckFormat(r.Format, Format); err != nil {
		return err
	}
	var v validator
	v.checkRange("tasks", r.Tasks, bounds.MaxIndex)
	v.checkRange("trials", r.Trials, bounds.MaxIndex)
	v.checkRange("planned", r.Planned, bounds.MaxIndex)
	for _, variant := range r.Variants {
		if variant.Name == "" {
			v.reportError("a variant has no name", `add "name"`)
		}
		v.checkRange("variants[].planned", variant.Planned, bounds.MaxIndex)
	}
	for i := range r.Calibrations {
		v.err = cmp.Or(v.err, r.Calibrations[i].Validate())
	}
	if idle := r.Idle; idle != nil {
		v.checkRange("idle.tasks", idle.Tasks, bounds.MaxIndex)
		v.checkRange("idle.unavailable", idle.Unavailable, idle.Tasks)
		v.checkRange("the number of idle.passed", len(idle.Passed), max(idle.Tasks-idle.Unavailable, 0))
	}
	return v.err
}

// Merge applies later lines of the same run to r. Each non-zero field replaces the earlier value, except that
// calibrations are appended and variants are replaced by name.
func (r *Run) Merge(later ...*Run) {
	calibrations, variants := slices.Clip(r.Calibrations), slices.Clone(r.Variants)
	indexByName := map[string]int{}
	for i, v := range slices.Backward(variants) {
		indexByName[v.Name] = i
	}
	target := reflect.ValueOf(r).Elem()
	for _, line := range later {
		calibrations = append(calibrations, line.Calibrations...)
		for _, v := range line.Variants {
			if i, known := indexByName[v.Name]; known {
				variants[i] = v
			} else {
				indexByName[v.Name] = len(variants)
				variants = append(variants, v)
			}
		}
		for field, value := range reflect.ValueOf(line).Elem().Fields() {
			if !value.IsZero() {
				target.FieldByIndex(field.Index).Set(value)
			}
		}
	}
	r.Calibrations, r.Variants = calibrations, variants
}
