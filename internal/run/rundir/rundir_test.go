package rundir

import (
	"errors"
	"testing"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/suite"
)

func TestFileNamesOfStoredRunsDoNotChange(t *testing.T) {
	id := ExecutionID{Run: "run", TrialID: TrialID{Variant: "a", Task: "../t", Trial: 1}, Attempt: 2}
	if expected := "t" + suite.ComputeDigest("run", "a", "../t", "1") + "-2"; id.FormatName() != expected {
		t.Errorf("FormatName() = %s, expected %s", id.FormatName(), expected)
	}
}

func TestReopenedDirectoryIndexesAttemptsAndRevisions(t *testing.T) {
	newRecord := func(attempt, revision int) *evidence.Record {
		return &evidence.Record{Run: "run", Variant: "a", Task: "t", Trial: new(0), Attempt: attempt, Revision: revision}
	}
	path, id := t.TempDir(), TrialID{Variant: "a", Task: "t"}
	directory, err := Open(path)
	if err != nil {
		t.Fatal(err)
	}
	err = directory.Ledger.Append(&evidence.Run{Run: "run", SuiteHash: "hash"}, newRecord(0, 0).BuildStartLine(), newRecord(0, 0), newRecord(1, 0).BuildStartLine())
	if err := errors.Join(err, directory.Close()); err != nil {
		t.Fatal(err)
	}
	directory, err = Open(path)
	if err != nil {
		t.Fatal(err)
	}
	defer directory.Close()

	directory.IndexRecord(newRecord(0, 1))
	if trial, unrecorded := directory.Trials[id], directory.ListUnrecorded(); len(trial) != 2 || len(trial[0]) != 2 || len(unrecorded) != 1 || unrecorded[0].Attempt != 1 {
		t.Errorf("after a revision of attempt 0: trial = %v, unrecorded = %v", trial, unrecorded)
	}
	directory.IndexRecord(newRecord(1, 0))
	if unrecorded := directory.ListUnrecorded(); unrecorded != nil {
		t.Errorf("after the record of attempt 1: unrecorded = %v", unrecorded)
	}
}
