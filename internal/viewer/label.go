package viewer

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/judge/label"
	"github.com/evigate/evigate/internal/secret"
	"github.com/evigate/evigate/ledger"
)

const maxLabelFormBytes = 64 << 10

// judgedRecords collects, from concurrent sinks, the records of one ledger that have items to label.
type judgedRecords struct {
	mu     sync.Mutex
	byLine map[int]*evidence.Record
}

// judgedSink adds records to judged, and forwards all records to the embedded Sink.
type judgedSink struct {
	evidence.Sink
	judged *judgedRecords
}

func (s judgedSink) Record(record *evidence.Record, origin evidence.Origin) error {
	if label.ListItems(record) != nil {
		clone := record.Clone()
		s.judged.mu.Lock()
		s.judged.byLine[origin.Line] = clone
		s.judged.mu.Unlock()
	}
	return s.Sink.Record(record, origin)
}

// buildQueue returns first the items that only a person can decide, because a verdict waits for them.
// The calibration items follow in sampling order, so that every prefix of them is a random sample.
func (j *judgedRecords) buildQueue() []label.Item {
	var records []*evidence.Record
	for _, line := range slices.Sorted(maps.Keys(j.byLine)) {
		records = append(records, j.byLine[line])
	}
	var decisionItems, calibrationItems []label.Item
	for _, item := range label.DrawSample(label.ListTrialResults(records), math.MaxInt, func(string) bool { return false }) {
		if item.ForPerson {
			decisionItems = append(decisionItems, item)
		} else {
			calibrationItems = append(calibrationItems, item)
		}
	}
	return append(decisionItems, calibrationItems...)
}

// labelPage is the data of the template "queue". Labelling is blind, so it has no variant and no judge's verdict.
type labelPage struct {
	Directory, Labeller, Action string
	Done, Total                 int
	HasCalibrationLabels        bool
	// HasPendingLabels is true while saved labels wait for the ledger's lock.
	HasPendingLabels bool

	// Item is empty if all items are labelled.
	Item, Question       string
	ForPerson            bool
	Subject              *label.Subject
	SubjectError         error
	OwnLabel             *label.Label
	PreviousURL, NextURL string

	// Saved is the label that was just submitted, as read back from disk.
	Saved    *label.Label
	SavedURL string
}

func findItemIndex(queue []label.Item, id string) int {
	return slices.IndexFunc(queue, func(item label.Item) bool { return item.ID == id })
}

func (s *Server) serveLabelQueue(w http.ResponseWriter, r *http.Request, snap *snapshot) {
	queue, labels := s.loadRecords(snap).labelQueue, label.Set{}
	if queue != nil {
		var err error
		labels, err = label.Load(snap.directory)
		if err != nil {
			serveError(w, http.StatusInternalServerError, "The labels cannot be read", err.Error())
			return
		}
	}
	needsLabel := func(item label.Item) bool {
		_, hasOwnLabel := labels.FindLabel(item.ID, s.Labeller)
		return !hasOwnLabel && (s.SecondOpinion || labels.ComputeVerdict(item.ID) == evidence.Unavailable)
	}
	view := labelPage{
		Directory: snap.directory, Labeller: s.Labeller, Action: snap.buildLabelURL("item", ""),
		Total: len(queue), HasPendingLabels: snap.pendingLabelCount.Load() > 0,
	}
	for _, item := range queue {
		if !needsLabel(item) {
			view.Done++
			view.HasCalibrationLabels = view.HasCalibrationLabels || !item.ForPerson
		}
	}
	if saved, ok := labels.FindLabel(r.FormValue("saved"), s.Labeller); ok {
		view.Saved, view.SavedURL = &saved, snap.buildLabelURL("item", saved.Item)
	}
	// Without an item parameter, continue after the saved item and wrap around to the skipped ones.
	index, start := findItemIndex(queue, r.FormValue("item")), findItemIndex(queue, r.FormValue("saved"))+1
	for offset := 0; index < 0 && offset < len(queue); offset++ {
		if i := (start + offset) % len(queue); needsLabel(queue[i]) {
			index = i
		}
	}
	if index >= 0 {
		view.setItem(snap, queue, index)
		if ownLabel, ok := labels.FindLabel(view.Item, s.Labeller); ok {
			view.OwnLabel = &ownLabel
		}
	}
	p := snap.newPage("Label", "Label", "queue", view)
	p.Refresh = 0 // the question must not change while the user answers it
	servePage(w, http.StatusOK, p)
}

func (view *labelPage) setItem(snap *snapshot, queue []label.Item, index int) {
	item := queue[index]
	view.Item, view.Question, view.ForPerson = item.ID, item.Question, item.ForPerson
	view.Subject, view.SubjectError = label.LoadSubject(snap.directory, item.Subject)
	if index > 0 {
		view.PreviousURL = snap.buildLabelURL("item", queue[index-1].ID)
	}
	if index+1 < len(queue) {
		view.NextURL = snap.buildLabelURL("item", queue[index+1].ID)
	}
}

// saveLabel responds only after the label is on disk.
func (s *Server) saveLabel(w http.ResponseWriter, r *http.Request, snap *snapshot) {
	const errorTitle = "The label is not saved"
	r.Body = http.MaxBytesReader(w, r.Body, maxLabelFormBytes)
	if err := r.ParseForm(); err != nil {
		serveError(w, http.StatusBadRequest, errorTitle, "The form is malformed or over 64 KiB. Go back, and shorten the note.")
		return
	}
	queue, itemID, answer := s.loadRecords(snap).labelQueue, r.PostFormValue("item"), r.PostFormValue("answer")
	index, state := findItemIndex(queue, itemID), map[string]evidence.State{"yes": evidence.Verified, "no": evidence.Failed}[answer]
	if index < 0 || state == "" {
		serveError(w, http.StatusBadRequest, errorTitle, fmt.Sprintf("Invalid item %.80q or answer %.80q: expected an item of this run, and yes or no.", itemID, answer))
		return
	}
	err := label.Append(s.ctx, snap.directory, label.Label{
		Item: itemID, State: state, By: s.Labeller, At: time.Now().UTC().Truncate(time.Second),
		Note: secret.New().MaskString(strings.TrimSpace(r.PostFormValue("note"))),
	})
	if err != nil {
		serveError(w, http.StatusInternalServerError, errorTitle, err.Error())
		return
	}
	if queue[index].ForPerson {
		snap.applyLabels()
	}
	http.Redirect(w, r, snap.buildLabelURL("saved", itemID), http.StatusSeeOther)
}

// applyLabels revises the trials that human labels decide. A run in progress locks its ledger, so
// applyLabels retries in the background until the lock is released.
func (r *run) applyLabels() {
	r.pendingLabelCount.Add(1)
	done := make(chan struct{})
	r.server.ledgerWriters.Go(func() {
		r.labelMu.Lock()
		defer r.labelMu.Unlock()
		// Each call waits for the lock, and makes one attempt even if the context is cancelled.
		revisedCount, err := label.ApplyLabels(r.server.ctx, r.directory)
		for errors.Is(err, ledger.ErrInUse) && r.server.ctx.Err() == nil {
			revisedCount, err = label.ApplyLabels(r.server.ctx, r.directory)
		}
		r.pendingLabelCount.Add(-1)
		close(done)
		if err != nil {
			r.server.Warn(fmt.Sprintf("%s: the labels are saved, but their trials are not revised (%v); save one of them again later", r.Path, err))
		} else if revisedCount > 0 {
			r.server.OnRevised(r.directory)
		}
	})
	receiveWithTimeout(done, 5*reloadTimeout) // so that the next page usually shows the revision
}
