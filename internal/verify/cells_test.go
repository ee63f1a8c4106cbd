package verify

import (
	"encoding/json"
	"fmt"
	"testing"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/rule"
)

func newTableTrial(workspace string) Trial {
	trial := newTrial(workspace, 0)
	trial.Task.Input = json.RawMessage(`{"amount":12.5,"count":25,"price":"$1,250.00","version":1.1}`)
	for field, text := range map[string]string{"version": "1.10", "count": "25.00", "amount": "12,50"} {
		trial.Task.Cells = append(trial.Task.Cells, rule.Cell{Key: "input", Field: field, Text: text})
	}
	return trial
}

func TestSQLArgumentUsesCellTextOnlyForText(t *testing.T) {
	for name, open := range databaseOpeners {
		t.Run(name, func(t *testing.T) {
			url, db := open(t)
			for _, statement := range []string{
				"create table releases (id int, version varchar(9), amount decimal(9, 2), quantity int)",
				"insert into releases values (1, '1.1', 1.1, 25), (2, '1.10', 12.5, 26)",
			} {
				_, err := db.Exec(statement)
				requireNoError(t, err)
			}
			for _, c := range []struct {
				condition, arguments string
				expectedID           int
			}{
				{"version = ?", "task.input.version", 2},
				{"amount = ?", "task.input.version", 1},
				{"amount + 0 = ?", "task.input.version", 1},
				{"amount = ?", "task.input.amount", 2},
				{"quantity = ?", "task.input.count", 1},
				{"quantity - 1 = ? and version = ?", "task.input.count, task.input.version", 2},
			} {
				verifier := compileGrading(t, fmt.Sprintf(`checks: [{invariant: true, sql: {url: %q, query: "select id from releases where %s", args: [%s]}, expect: "rows == [{'id': %d}]"}]`,
					url, c.condition, c.arguments, c.expectedID))
				record := runTrial(t, verifier, newTableTrial(t.TempDir()), func(*Execution, *evidence.Record) {})
				if check := record.Checks[0]; check.State != evidence.Verified || !check.Invariant {
					t.Errorf("%s with %s: %+v", c.condition, c.arguments, check)
				}
			}
		})
	}
}

func TestRegradeRetainsOutcomeWithoutCellDigest(t *testing.T) {
	verifier, trial := compileGrading(t, `checks: [{reply: {number: "{{ task.input.version }}"}}]`), newTableTrial("")
	withoutCells := trial
	withoutCells.Task.Cells = nil
	record := runTrial(t, verifier, withoutCells, func(_ *Execution, record *evidence.Record) { record.Reply = new("1.1") })
	expected := *record.Outcome
	if gone := verifier.RegradeRecord(t.Context(), trial, record, verifier.Versions()); gone != nil || record.Outcome.Grader != expected.Grader || record.Outcome.State != expected.State {
		t.Errorf("got %+v with %v gone, expected %+v", record.Outcome, gone, expected)
	}
}

func TestTypesInChangesAndReplies(t *testing.T) {
	const changes = `sql: {url: "sqlite:shop.db", tables: [refunds]}, changes: `
	for check, expected := range map[string]string{
		changes + `{added: [{order_id: "{{ task.input.version }}", amount: "{{ task.input.amount }}"}]}`: "verified",
		changes + `{added: [{amount: "12.5"}]}`:                                                          "unavailable: cannot compare double with string",
		changes + `{added: [{order_id: 1.10}]}`:                                                          "unavailable: cannot compare string with double",
		changes + `{added: [{amount: true}]}`:                                                            "unavailable: cannot compare double with bool",
		changes + `{added: [{amount: null}]}`:                                                            "failed",
		changes + `{added: [{amount: "12.5", order_id: B}]}`:                                             "failed",
		changes + `{added: [{amount: "12.5"}], removed: [{order_id: old}]}`:                              "failed: expected but not removed",
		`files: ["*.10"], changes: {added: ["{{ task.input.version }}"]}`:                                "verified",
		`reply: {contains: "version {{ task.input.version }}"}`:                                          "failed",
		`reply: {number: "{{ task.input.amount }}"}`:                                                     "verified",
		`reply: {number: "{{ task.input.price }}"}`:                                                      "verified",
		`reply: {contains: "can't"}`:                                                                     "verified",
		`reply: {contains: "“it’s”"}`:                                                                    "verified",
		`reply: {equals: "I can't: \"it's\" 12.5 of 1250 in version 1.1"}`:                               "verified",
	} {
		t.Run(check, func(t *testing.T) {
			workspace := newShopFixture(t)
			record := runTrial(t, compileGrading(t, "checks: [{"+check+"}]"), newTableTrial(workspace.dir), func(_ *Execution, record *evidence.Record) {
				workspace.execSQL("insert into refunds values ('1.10', 12.5)")
				workspace.writeFile("1.10", "")
				record.Reply = new(`I can’t: "it's" 12.5 of 1250 in version 1.1`)
			})
			assertCheck(t, record.Checks[0], expected)
		})
	}
}
