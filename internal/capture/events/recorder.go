// Package events records what an agent reports about itself, as JSON lines in its events file or as
// a list in its response. Nothing that an agent reports counts as a verdict.
package events

import (
	"cmp"
	"context"
	"encoding/json"
	"time"

	"github.com/evigate/evigate/internal/capture"
)

// Recorder is the [capture.Recorder] of one execution's events. The zero value has no events file,
// and suits an HTTP agent. Only GetLog and Close are safe for concurrent use.
type Recorder struct {
	Report
	file             *logFile
	incompleteReason string
}

// CreateFile creates the events file of a command agent at path. The caller removes its directory after Close.
func (r *Recorder) CreateFile(path string) (err error) {
	r.file, err = createLogFile(path)
	return err
}

// GetAccess implements [capture.Recorder].
func (r *Recorder) GetAccess() capture.Access {
	if r.file == nil {
		return capture.Access{}
	}
	return capture.Access{Env: []string{"EVIGATE_EVENTS=" + r.file.path}}
}

// GetLog returns the lines that have been collected from the events file. The result is read-only, and
// a prefix of every later one.
func (r *Recorder) GetLog() []byte {
	if r.file == nil {
		return nil
	}
	return r.file.getLog()
}

// EndTurn parses the rest of the events file after the agent has exited, and then the events and cost
// of its response, which may be nil.
func (r *Recorder) EndTurn(wasKilled bool, responseEvents []json.RawMessage, responseCost json.RawMessage) {
	if r.file != nil {
		log, err := r.file.flushLog()
		r.parseFinalLog(log, err, wasKilled)
	}
	for _, line := range responseEvents {
		r.parseLine(line)
	}
	if responseCost != nil {
		r.recordError(r.addCost(responseCost))
	}
}

// ParseRecoveredLog parses the results of [RecoverLog].
func (r *Recorder) ParseRecoveredLog(log []byte, logErr error) { r.parseFinalLog(log, logErr, true) }

func (r *Recorder) parseFinalLog(log []byte, logErr error, wasKilled bool) {
	if logErr != nil {
		r.MarkIncomplete(logErr.Error())
	}
	r.parseRemainder(log, wasKilled)
}

// MarkIncomplete records the first reason why events may be missing.
func (r *Recorder) MarkIncomplete(reason string) {
	r.incompleteReason = cmp.Or(r.incompleteReason, reason)
}

// Stop implements [capture.Recorder]. The caller applies [Report.CheckComplete] to the merged calls.
func (r *Recorder) Stop(context.Context, time.Time) capture.Recording {
	r.Close()
	recording := capture.Recording{Source: capture.SourceEvents, Calls: r.Calls, Usage: r.Usage, Cost: r.Cost, IncompleteReason: r.incompleteReason}
	if r.Err != nil {
		recording.InvalidReason = r.Err.Error()
	}
	return recording
}

// Close stops collecting lines, and leaves the files on disk. It is idempotent.
func (r *Recorder) Close() {
	if r.file != nil {
		r.file.Close()
	}
}
