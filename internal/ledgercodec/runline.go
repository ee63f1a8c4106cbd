package ledgercodec

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/problem"
)

// lenientString is a string that is decoded from any JSON value, such as a limit of 12 or a version of 2.
type lenientString string

func (l *lenientString) UnmarshalJSON(text []byte) error {
	if string(text) == "null" {
		return nil
	}
	d := decoder{cursor: cursor{text: padText(slices.Clip(text))}}
	var s string
	err := d.readAsText(&s)
	*l = lenientString(strings.Clone(s))
	return err
}

func convertLabels(labels map[string]lenientString) map[string]string {
	if labels == nil {
		return nil
	}
	plain := make(map[string]string, len(labels))
	for name, value := range labels {
		plain[name] = string(value)
	}
	return plain
}

// decodeRun decodes a run line. As in a record, ids and settings may have any JSON type.
func decodeRun(line []byte) (*evidence.Run, error) {
	type strict = evidence.Run
	var decoded struct {
		strict
		Run         lenientString            `json:"run"`
		Variant     lenientString            `json:"variant"`
		StartedAt   lenientString            `json:"started_at"`
		Graders     map[string]lenientString `json:"graders"`
		Limits      map[string]lenientString `json:"limits"`
		Environment map[string]lenientString `json:"environment"`
	}
	if err := json.Unmarshal(line, &decoded); err != nil {
		cause := "the run line is malformed: " + strings.TrimPrefix(err.Error(), "json: ")
		if e, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
			cause = fmt.Sprintf("%s in a run line cannot be a JSON %s", strings.TrimPrefix(e.Field, "strict."), e.Value)
		}
		return nil, problem.New(cause, "see evigate schema ledger")
	}
	run := &decoded.strict
	run.Run, run.StartedAt = string(decoded.Run), string(decoded.StartedAt)
	run.Graders, run.Limits, run.Environment = convertLabels(decoded.Graders), convertLabels(decoded.Limits), convertLabels(decoded.Environment)
	if decoded.Variant != "" && run.Planned > 0 {
		run.Variants = append(run.Variants, evidence.RunVariant{Name: string(decoded.Variant), Planned: run.Planned})
		run.Planned = 0
	}
	return run, run.Validate()
}
