package label

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/evigate/evigate/evidence"
)

func TestConcurrentAppendsSucceedAfterTruncatedLine(t *testing.T) {
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, FileName), []byte(`{"item":"q0","sta`), 0o666); err != nil {
		t.Fatal(err)
	}
	if labels, err := Load(dir); err != nil || len(labels) != 0 {
		t.Fatalf("%v, %v", labels, err)
	}
	var writers sync.WaitGroup
	for i := range 8 {
		writers.Go(func() {
			l := Label{Item: "q1", State: evidence.Failed, By: fmt.Sprint("person ", i), At: time.Now()}
			changed := l
			changed.State = evidence.Verified
			if err := Append(t.Context(), dir, l, changed); err != nil {
				t.Error(err)
			}
		})
	}
	writers.Wait()
	labels, err := Load(dir)
	if err != nil || len(labels["q1"]) != 8 || labels.ComputeVerdict("q1") != evidence.Verified {
		t.Fatalf("%v, %v", labels, err)
	}
}

func newJudgedTrials(state evidence.State) []*evidence.Record {
	var trials []*evidence.Record
	for i := range 30 {
		j := &evidence.Judgement{Model: "m", Subject: fmt.Sprint("s", i), Answers: []evidence.Answer{{Question: "q", State: state}}}
		trials = append(trials, &evidence.Record{Task: fmt.Sprint(i / 3), Trial: new(i % 3), Checks: []evidence.Check{{Name: "c", State: state, Judge: j}}})
	}
	return trials
}

func TestSampleIsStratifiedByTaskAndIgnoresVerdictsAndOrder(t *testing.T) {
	draw := func(trials []*evidence.Record, isLabelled []string) (ids []string, tasks map[string]bool) {
		tasks = map[string]bool{}
		for _, item := range DrawSample(trials, 10, func(id string) bool { return slices.Contains(isLabelled, id) }) {
			ids, tasks[item.Record.Task] = append(ids, item.ID), true
		}
		return ids, tasks
	}
	first, tasks := draw(newJudgedTrials(evidence.Verified), nil)
	other := newJudgedTrials(evidence.Failed)
	slices.Reverse(other)
	if isRepeat, _ := draw(other, nil); len(tasks) != 10 || !slices.Equal(first, isRepeat) {
		t.Errorf("%d tasks; %v, then %v", len(tasks), first, isRepeat)
	}
	if next, tasks := draw(other, first); len(tasks) != 10 || slices.ContainsFunc(next, func(id string) bool { return slices.Contains(first, id) }) {
		t.Errorf("the next sample has %d tasks: %v", len(tasks), next)
	}
}

func TestLabelNeverChangesLimitFailureToPass(t *testing.T) {
	check := evidence.Check{State: evidence.Unavailable, Judge: &evidence.Judgement{Subject: "s", Answers: []evidence.Answer{{Question: "q"}}}}
	history := []*evidence.Record{{Task: "a", Status: evidence.Limit, Outcome: &evidence.Outcome{State: evidence.Failed}, Checks: []evidence.Check{check}}}
	for _, state := range []evidence.State{evidence.Verified, evidence.Failed, evidence.Verified} {
		labels := Set{}
		labels.Put(Label{Item: ComputeItemID("q", "s"), State: state, By: "ana"})
		r := labels.reviseTrial(history)
		history = append(history, r)
		if r.Checks[0].State != state || r.State() != evidence.Failed {
			t.Fatalf("after the label %s: %+v", state, r.Outcome)
		}
	}
}

func TestLabelOnChangedTextIsRejected(t *testing.T) {
	items := ListItems(newJudgedTrials(evidence.Verified)[0])
	text := "item,task,label\n%s," + items[0].Record.Task + ",yes\n"
	if _, _, err := ReadTable(strings.NewReader(fmt.Sprintf(text, ComputeItemID("q", "an older text"))), "s", items, "me", time.Now()); !strings.Contains(fmt.Sprint(err), "not an item of this run") {
		t.Error(err)
	}
	if labels, _, err := ReadTable(strings.NewReader(fmt.Sprintf(text, "17")), "s", items, "me", time.Now()); err != nil || labels[0].Item != items[0].ID {
		t.Error("a table with its own item numbers:", labels, err)
	}
}

func TestAuthorNamesAreNormalized(t *testing.T) {
	items := ListItems(newJudgedTrials(evidence.Verified)[0])
	text := fmt.Sprintf("item,label,by\n%[1]s,yes,Zo\u00eb\n%[1]s,yes,Zoe\u0308\n%[1]s,yes,ZO\u00cb\n", items[0].ID)
	if labels, _, err := ReadTable(strings.NewReader(text), "s", items, "", time.Now()); err != nil || len(labels) != 1 {
		t.Error(labels, err)
	}
}

func TestLoadAcceptsByteOrderMarkAndMissingNewline(t *testing.T) {
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, FileName), []byte("\ufeff"+`{"item":"q1","state":"failed","by":"ana","at":"2024-01-31T00:00:00Z"}`), 0o666); err != nil {
		t.Fatal(err)
	}
	if labels, err := Load(dir); err != nil || labels.ComputeVerdict("q1") != evidence.Failed {
		t.Error(labels, err)
	}
}

func FuzzReadTable(f *testing.F) {
	f.Add("item,label,by,at\n" + ComputeItemID("q", "s0") + ",yes,ana,2024-01-31\n")
	f.Add("task;trial;human\n1;2;fail\n1;0;\n")
	var items []Item
	for _, r := range newJudgedTrials(evidence.Verified) {
		items = append(items, ListItems(r)...)
	}
	f.Fuzz(func(t *testing.T, text string) {
		labels, _, _ := ReadTable(strings.NewReader(text), "sheet", items, "me", time.Unix(1, 0))
		for _, l := range labels {
			if !slices.ContainsFunc(items, func(item Item) bool { return item.ID == l.Item }) {
				t.Fatalf("a label on no item: %+v", l)
			}
			if _, err := json.Marshal(l); err != nil {
				t.Fatalf("%+v cannot be stored: %v", l, err)
			}
		}
	})
}
