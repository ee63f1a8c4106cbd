package archive_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/explore/archive"
	"github.com/evigate/evigate/internal/ledgercodec"
)

func newRecord(task, attempt int) (*evidence.Record, evidence.Origin) {
	reply := fmt.Sprintf("Reply %d.%d %s", task, attempt, strings.Repeat("é", task%300))
	return &evidence.Record{
		Run: "r", Variant: "v", Task: fmt.Sprint(task), Trial: new(0), Attempt: attempt, Reply: &reply,
		Messages: []evidence.Message{{Role: "user", Content: reply + "\n"}},
	}, evidence.Origin{File: fmt.Sprint("file", task/700), Line: 2*task + attempt + 1}
}

func TestHistoryIsIndependentOfInsertionOrder(t *testing.T) {
	const tasks, oversizedTask = 1000, 7
	if testing.Short() {
		t.Skip("encodes records at the line size limit")
	}
	a, err := archive.New(archive.Options{Searchable: true}, func(newSink func() evidence.Sink) error {
		sinks := []evidence.Sink{newSink(), newSink(), newSink()}
		for _, i := range rand.New(rand.NewPCG(1, 2)).Perm(2 * tasks) {
			r, origin := newRecord(i/2, i%2)
			if i/2 == oversizedTask {
				r.Error = strings.Repeat("x", ledgercodec.MaxLineBytes)
			}
			if err := sinks[i%3].Record(r, origin); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	for task := range tasks {
		expected, origin := newRecord(task, 1)
		key := archive.ComputeKey("r", "v", expected.Task, 0, origin)
		lines, err := a.LoadHistory(key, origin)
		if task == oversizedTask {
			if err == nil {
				t.Error("expected an error for the oversized record")
			}
			continue
		}
		if err != nil || len(lines) != 2 || *lines[0].Reply != *expected.Reply || lines[0].Messages[0] != expected.Messages[0] || lines[1].Attempt != 0 {
			t.Fatalf("task %d: %v, %v", task, lines, err)
		}
		if text := a.GetSearchText(key); strings.Count(text, "reply") != 2 || !strings.Contains(text, fmt.Sprintf("reply %d.0", task)) {
			t.Fatalf("task %d has the search text %q", task, text)
		}
	}
}
