package queue

import (
	"encoding/json"
	"time"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/judge/label"
	"github.com/evigate/evigate/internal/ledgercodec"
	"github.com/evigate/evigate/internal/run/execute"
	"github.com/evigate/evigate/internal/verify"
)

// jobRequest asks a worker to run an execution or, with Failure, to build the record of a lost one.
type jobRequest struct {
	Assignment execute.Assignment `json:"assignment"`
	// Waiting, Decision and Workspace encode the assignment's Continuation.
	Waiting       *encodedRecord `json:"waiting,omitzero"`
	Decision      string         `json:"decision,omitzero"`
	Workspace     []byte         `json:"workspace,omitzero"`
	KeepWorkspace bool           `json:"keep,omitzero"`
	Failure       *workerFailure `json:"lost,omitzero"`
}

// workerFailure contains what is known of an execution whose worker was lost.
type workerFailure struct {
	StartLine  encodedRecord      `json:"start"`
	Checkpoint execute.Checkpoint `json:"trail"`
}

// jobResult is an [execute.Result], with what the execution added to the worker's run directory and verifier.
type jobResult struct {
	Record     encodedRecord        `json:"record"`
	Baseline   json.RawMessage      `json:"baseline,omitzero"`
	RetryAfter time.Duration        `json:"retry_after,omitzero"`
	Workspace  []byte               `json:"workspace,omitzero"`
	Subjects   []*label.Subject     `json:"subjects,omitzero"`
	Verdicts   json.RawMessage      `json:"verdicts,omitzero"`
	State      verify.HistoryUpdate `json:"notes,omitzero"`
	// Warning describes what is missing from Workspace or Subjects.
	Warning string `json:"warning,omitzero"`
}

// stateUpdate informs every worker of an execution at a shared destination. An idle one has no Line.
type stateUpdate struct {
	Task  string               `json:"task"`
	Line  string               `json:"line,omitzero"`
	State verify.HistoryUpdate `json:"notes,omitzero"`
}

// encodedRecord is a ledger line with its transcript.
type encodedRecord struct {
	Line     string             `json:"line"`
	Messages []evidence.Message `json:"messages,omitzero"`
}

func encodeRecord(record *evidence.Record) (encodedRecord, error) {
	line, err := ledgercodec.Marshal(record)
	return encodedRecord{string(line), record.Messages}, err
}

func decodeRecord(encoded encodedRecord) (*evidence.Record, error) {
	record, err := ledgercodec.Decode([]byte(encoded.Line))
	if err == nil {
		record.Messages = encoded.Messages
	}
	return record, err
}

func encodeMessage(message any) []byte {
	data, _ := json.Marshal(message) // plain data, whose raw parts evigate wrote or has parsed as JSON
	return data
}
