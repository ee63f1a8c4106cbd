package ledger_test

import (
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/ledger"
)

// A custom harness can write a ledger that every command reads.
func ExampleOpen() {
	dir, err := os.MkdirTemp("", "run")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)
	path := filepath.Join(dir, "ledger.jsonl")

	w, err := ledger.Open(path)
	if err != nil {
		log.Fatal(err)
	}
	// The record is on disk when Append returns.
	if err := w.Append(&evidence.Record{Variant: "v2", Task: "refund-7", Outcome: &evidence.Outcome{State: evidence.Verified}}); err != nil {
		log.Fatal(err)
	}
	if err := w.Close(); err != nil {
		log.Fatal(err)
	}

	stored, err := ledger.Load(path)
	if err != nil {
		log.Fatal(err)
	}
	for _, r := range stored.Records {
		fmt.Println(r.Variant, r.Task, r.State())
	}
	// Output: v2 refund-7 verified
}
