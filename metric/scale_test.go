package metric_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/evigate/evigate/internal/engine"
	"github.com/evigate/evigate/internal/explore"
	"github.com/evigate/evigate/metric"
)

// collectCopies collects n copies of lines, with # replaced by the index of the copy.
func collectCopies(t *testing.T, n int, lines ...string) *metric.Set {
	t.Helper()
	var rows strings.Builder
	for i := range n {
		rows.WriteString(strings.ReplaceAll(strings.Join(lines, "\n")+"\n", "#", fmt.Sprint(i)))
	}
	set, err := collectRows(rows.String())
	if err != nil {
		t.Fatal(err)
	}
	return set
}

func TestPlansAreTrackedPerVariant(t *testing.T) {
	if testing.Short() {
		t.Skip("large input")
	}
	const variants = engine.MaxSummaries
	for _, plan := range []string{`"run":"r#","planned":3`, `"run":"r#","variant":"v#","planned":3`, `"run":"all","variant":"v#","planned":3`} {
		run, _, _ := strings.Cut(plan, ",")
		set := collectCopies(t, variants, `{"kind":"run",`+plan+`}`, `{`+run+`,"variant":"v#","task":1,PASS}`)
		wrong := slices.ContainsFunc(set.Variants, func(v *metric.Variant) bool { return v.Trials != 1 || v.Missing != 2 || len(v.Runs) != 1 })
		if wrong || len(set.Variants) != variants {
			t.Errorf("with %s, there are not %d variants of one run, one trial and two missing", plan, variants)
		}
	}
}

func TestGradersAreComparedOnTheirOwnTasks(t *testing.T) {
	for task, expected := range map[string]int{"#": 500, "0": 1} {
		set := collectCopies(t, 500,
			`{"variant":"a","task":`+task+`,PASS,"quality":[{"grader":"g#","score":1},{"score":1}]}`,
			`{"variant":"b","task":`+task+`,PASS,"quality":[{"score":0.5},{"grader":"g#","score":0.25}]}`)
		candidate := set.Variants[1].Summarize(metric.View{})
		c := metric.Compare(set.Variants[0].Summarize(metric.View{}), candidate)
		if d := c.Metrics["task_quality:g499"]; d.Tasks != 1 || d.Difference != -0.75 {
			t.Errorf("g499 changed by %v in %d tasks, expected -0.75 in 1", d.Difference, d.Tasks)
		}
		if d := c.Metrics["task_quality:unnamed"]; d.Tasks != expected || d.Difference != -0.5 {
			t.Errorf("the unnamed grader changed by %v in %d tasks, expected -0.5 in %d", d.Difference, d.Tasks, expected)
		}
		if behind, _ := explore.NewIndex(candidate).FindContributors(candidate.Metrics["task_quality:g499"].Definition); len(behind) != 1 || behind[0].Value != 0.25 {
			t.Errorf("behind g499 is %v, expected its one trial", behind)
		}
	}
}

func TestMissingTrialsAreAssignedToUnsharedTasks(t *testing.T) {
	set, err := collectRows(`{"variant":"a","task":1,"planned":4,PASS}
		{"variant":"a","task":2,PASS}
		{"variant":"a","task":3,PASS}
		{"variant":"b","task":2,PASS}
		{"kind":"run","trials":2}`)
	if err != nil {
		t.Fatal(err)
	}
	c := metric.Compare(set.Variants[0].Summarize(metric.View{}), set.Variants[1].Summarize(metric.View{}))
	if got := c.Metrics["task_success_strict"].Baseline; got != 1 || !slices.Equal(c.Dropped.First, []string{"1", "3"}) {
		t.Errorf("the shared task's strict success is %v and %v were dropped; expected 1, since task 1 lacks the trial", got, c.Dropped.First)
	}
}

func TestChangedSettingValuesAreDeduplicated(t *testing.T) {
	set := collectCopies(t, 3,
		`{"kind":"run","run":"a#","graders":{"g":"v#"},"limits":{"steps":9}}`, `{"run":"a#","variant":"a","task":#,PASS}`,
		`{"kind":"run","run":"b#","graders":{"g":"v0"},"limits":{"steps":9}}`, `{"run":"b#","variant":"b","task":#,PASS}`)
	got := metric.Compare(set.Variants[0].Summarize(metric.View{}), set.Variants[1].Summarize(metric.View{})).Changed
	if expected := []string{"grader g (v0 and v1 and v2, then v0)"}; !slices.Equal(got, expected) {
		t.Errorf("got %q, expected %q", got, expected)
	}
}
