package e2e

import (
	"bytes"
	"encoding/csv"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
)

func TestConvertCountsTruncatedLineOnce(t *testing.T) {
	const row = `{"variant":"v","run":"r","task":1,"outcome":{"state":"verified"}`
	for name, before := range map[string]string{
		"alone":       row + "}\n",
		"planned":     row + `,"planned":2}` + "\n",
		"interrupted": row + "}\n" + `{"kind":"start","variant":"v","run":"r","task":2,"trial":0}` + "\n",
	} {
		convert := exec.Command("evigate", "convert", "-")
		convert.Stdin = strings.NewReader(before + `{"variant":"v","ta`)
		converted, err := convert.Output()
		if err != nil {
			t.Fatal(name, err)
		}
		gate := exec.Command("evigate", "gate", "-", "--min", "task_success=0")
		gate.Stdin = strings.NewReader(string(converted))
		if text, _ := gate.Output(); !strings.Contains(string(text), "1 of 2 trials has no verdict") {
			t.Errorf("%s:\n%s", name, text)
		}
	}
}

// The ledger spans several parallel chunks, and half of its start lines follow their records.
func TestConvertPreservesOrderOfLargeLedger(t *testing.T) {
	const tasks = 20_000
	var ledger, late, expected strings.Builder
	for task := range tasks {
		start := fmt.Sprintf(`{"kind":"start","task":%d,"trial":0}`+"\n", task)
		[]*strings.Builder{&ledger, &late}[task%2].WriteString(start)
		if task != 7 {
			fmt.Fprintf(&ledger, `{"task":%d,"trial":0,"outcome":{"state":"verified"}}`+"\n", task)
			fmt.Fprintf(&expected, "%d finished\n", task)
		}
	}
	convert := exec.Command("evigate", "convert", "-", "--to", "csv")
	convert.Stdin, convert.Env = strings.NewReader(ledger.String()+late.String()), append(os.Environ(), "GOMAXPROCS=8")
	text, err := convert.Output()
	if err != nil {
		t.Fatal(err)
	}
	rows, err := csv.NewReader(bytes.NewReader(text)).ReadAll()
	if err != nil {
		t.Fatal(err)
	}
	var got strings.Builder
	for _, row := range rows[1:] {
		fmt.Fprintln(&got, row[slices.Index(rows[0], "task")], row[slices.Index(rows[0], "status")])
	}
	if got.String() != expected.String()+"7 infra_error\n" {
		t.Errorf("%d rows, which end %q", len(rows)-1, rows[len(rows)-2:])
	}
}

// The ids differ in single bits, as do the trials and attempts, so a weak hash collides.
func TestConvertRetainsAllInterruptedExecutions(t *testing.T) {
	var ledger strings.Builder
	interrupted := 0
	for i, run := range []string{"r00", "r01", "r02", "r03", "0.jsonl", "1.jsonl", "2.jsonl", "3.jsonl"} {
		for n := range 16 {
			rest := `"outcome":{"state":"verified"}`
			if i%2 == 1 {
				rest, interrupted = `"kind":"start"`, interrupted+1
			}
			fmt.Fprintf(&ledger, `{"run":%q,"task":"t","trial":%d,"attempt":%d,%s}`+"\n", run, n/4, n%4, rest)
		}
	}
	convert := exec.Command("evigate", "convert", "-", "--to", "csv")
	convert.Stdin = strings.NewReader(ledger.String())
	text, err := convert.Output()
	if got := bytes.Count(text, []byte(",infra_error,")); err != nil || got != interrupted {
		t.Errorf("%d of %d interrupted executions: %v", got, interrupted, err)
	}
}
