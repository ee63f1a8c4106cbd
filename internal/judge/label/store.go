// Package label stores human labels of a run's output: the items that can be labelled, a blind sample of them, and
// each label with its author and time.
//
// A label belongs to a question and the exact text that was shown. It therefore remains valid after a change of the
// judge's model or instructions, and never applies to other output.
package label

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/backoff"
	"github.com/evigate/evigate/internal/problem"
	"github.com/evigate/evigate/ledger"
)

// FileName is the name of the label file in a run directory.
const FileName = "labels.jsonl"

// Label is one person's answer on one item.
type Label struct {
	Item string `json:"item"`
	// State is verified for yes and failed for no.
	State evidence.State `json:"state"`
	By    string         `json:"by"`
	At    time.Time      `json:"at"`
	Note  string         `json:"note,omitzero"`
}

// Validate returns an error if l has no item, state, author or time.
func (l *Label) Validate() error {
	if l.Item == "" || l.State != evidence.Verified && l.State != evidence.Failed || strings.TrimSpace(l.By) == "" || l.At.IsZero() {
		return problem.New("a label needs an item, a state of verified or failed, an author and a time", "complete it or remove it")
	}
	return nil
}

// Set maps an item id to each person's latest label.
type Set map[string][]Label

// Put adds l, replacing any earlier label of the same person on its item.
func (s Set) Put(l Label) {
	others := slices.DeleteFunc(s[l.Item], func(old Label) bool { return strings.EqualFold(old.By, l.By) })
	s[l.Item] = append(others, l)
}

// FindLabel returns one person's label on an item.
func (s Set) FindLabel(item, by string) (Label, bool) {
	if i := slices.IndexFunc(s[item], func(l Label) bool { return strings.EqualFold(l.By, by) }); i >= 0 {
		return s[item][i], true
	}
	return Label{}, false
}

// ComputeVerdict returns the majority label of an item. It is unavailable with no label or a tie.
func (s Set) ComputeVerdict(item string) evidence.State {
	counts := map[evidence.State]int{}
	for _, l := range s[item] {
		counts[l.State]++
	}
	switch {
	case counts[evidence.Verified] > counts[evidence.Failed]:
		return evidence.Verified
	case counts[evidence.Verified] < counts[evidence.Failed]:
		return evidence.Failed
	}
	return evidence.Unavailable
}

// Append adds labels to the file in dir, and returns once they are on disk. It is safe across processes. Call [ApplyLabels]
// next.
func Append(ctx context.Context, dir string, labels ...Label) error {
	lines := make([]ledger.Line, len(labels))
	for i := range labels {
		lines[i] = &labels[i]
	}
	w, err := openWithRetry(ctx, filepath.Join(dir, FileName), 30*time.Second)
	if err != nil {
		return err
	}
	return errors.Join(w.Append(lines...), w.Close())
}

// Load reads the labels in dir. It ignores a truncated last line, which was never acknowledged.
func Load(dir string) (Set, error) {
	path, set := filepath.Join(dir, FileName), Set{}
	content, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	content, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), content)
	lines := bytes.Split(content, []byte("\n"))
	for i, line := range lines {
		if len(bytes.TrimSpace(line)) == 0 || i == len(lines)-1 && !json.Valid(line) {
			continue
		}
		var l Label
		if err := json.Unmarshal(line, &l); err != nil {
			return nil, problem.AddLocation(problem.New("invalid label: "+err.Error(), "correct the line or remove it"), path, i+1)
		}
		if err := l.Validate(); err != nil {
			return nil, problem.AddLocation(err, path, i+1)
		}
		set.Put(l)
	}
	return set, problem.AddLocation(err, path, 0)
}

// openWithRetry opens a file that other processes lock only briefly.
func openWithRetry(ctx context.Context, path string, lockTimeout time.Duration) (*ledger.Writer, error) {
	ctx, cancel := context.WithTimeout(ctx, lockTimeout)
	defer cancel()
	for {
		w, err := ledger.Open(path)
		if !errors.Is(err, ledger.ErrInUse) || backoff.Sleep(ctx, 10*time.Millisecond) != nil {
			return w, err
		}
	}
}
