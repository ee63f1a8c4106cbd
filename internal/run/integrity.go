package run

import (
	"sync"
	"time"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/run/integrity"
	"github.com/evigate/evigate/internal/textfmt"
	"github.com/evigate/evigate/ledger"
)

// The interval between two integrity polls is minPollInterval plus pollIntervalFactor times the duration of the earlier one.
const (
	minPollInterval    = time.Second
	pollIntervalFactor = 200
)

// integrityState contains what a run knows of changes to its ledger and its grading files.
type integrityState struct {
	mu       sync.Mutex
	files    *integrity.Monitor // nil with a queue, whose workers have their own copies
	nextPoll time.Time
	// isLedgerChanged stays true if the ledger is restored.
	isLedgerChanged bool
}

// startIntegrityMonitor refuses an invalid run, and records the state of the grading files.
func (r *runner) startIntegrityMonitor() error {
	if reason := r.directory.Run.Invalid; reason != "" && r.Resume {
		return r.directory.NewError("the run is invalid: "+reason, "start a new run in another directory")
	}
	if r.Queue == nil {
		// Without idle executions, nothing shows which files setup or teardown rewrites.
		s := r.local.Suite
		r.integrity.files = integrity.NewMonitor(s, len(s.Setup)+len(s.Teardown) > 0 && !r.needsIdleExecutions())
	}
	r.integrity.nextPoll = time.Now().Add(minPollInterval)
	return nil
}

// pollIntegrity stops the run once it is invalid, because no further trial can change its verdict.
func (r *runner) pollIntegrity() {
	state := &r.integrity
	if !state.mu.TryLock() {
		return
	}
	defer state.mu.Unlock()
	started := time.Now()
	if started.Before(state.nextPoll) {
		return
	}
	reason, err := r.checkIntegrity()
	r.scheduler.ReportError(err)
	if reason != "" {
		r.scheduler.Stop(&evidence.Stop{Cause: "invalid", Reason: reason})
	}
	state.nextPoll = time.Now().Add(minPollInterval + pollIntervalFactor*time.Since(started))
}

// checkIntegrity returns why the run is invalid, or "". It records changed grading files in the ledger.
func (r *runner) checkIntegrity() (reason string, err error) {
	state := &r.integrity
	state.isLedgerChanged = state.isLedgerChanged || !r.directory.Ledger.IsIntact()
	if state.isLedgerChanged {
		return "another process changed " + ledger.FileName + " during the run", nil
	}
	if r.directory.Run.Invalid == "" && state.files != nil {
		if names := state.files.ListChanges(); len(names) > 0 {
			err = r.directory.AppendInvalidLine(r.local.Masker.MaskString(textfmt.JoinFirst(names, 5, len(names)) + " changed during the run"))
		}
	}
	return r.directory.Run.Invalid, err
}

// finishIntegrityMonitor runs after the last write to the ledger, however the run ended.
func (r *runner) finishIntegrityMonitor() error {
	reason, err := r.checkIntegrity()
	if r.integrity.isLedgerChanged {
		return r.directory.ReplaceLedger(reason)
	}
	return err
}
