package label

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/problem"
)

// Item is one question about one trial's output.
type Item struct {
	// ID is shared by the trials of a task that produced the same text.
	ID       string
	Question string
	// Subject is the path for [LoadSubject].
	Subject string
	// ForPerson is true if a person decides the check. Otherwise a label calibrates a model.
	ForPerson bool

	// The remaining fields would unblind a labeller.

	Record *evidence.Record
	// Name is the name of the check or grader.
	Name      string
	Blocking  bool
	Judgement *evidence.Judgement
	Answer    *evidence.Answer
}

// GetJudgeName returns the name under which the item's judge is calibrated.
func (i *Item) GetJudgeName() string { return cmp.Or(i.Judgement.Name, i.Name) }

const idBytes = 10

// ComputeItemID returns the id of a question about a subject. Its prefix prevents a spreadsheet from parsing it as a
// number.
func ComputeItemID(question, subject string) string {
	sum := sha256.Sum256([]byte(subject + "\n" + question))
	return "q" + hex.EncodeToString(sum[:idBytes])
}

func isItemID(text string) bool {
	digits, ok := strings.CutPrefix(strings.ToLower(text), "q")
	sum, err := hex.DecodeString(digits)
	return ok && err == nil && len(sum) == idBytes
}

// ListItems lists what can be labelled in a record.
func ListItems(r *evidence.Record) []Item {
	var items []Item
	add := func(name string, blocking bool, j *evidence.Judgement) {
		if j == nil || j.Subject == "" {
			return
		}
		for i := range j.Answers {
			a := &j.Answers[i]
			items = append(items, Item{ID: ComputeItemID(a.Question, j.Subject), Question: a.Question, Subject: j.Subject, ForPerson: !j.IsByModel(),
				Record: r, Name: name, Blocking: blocking, Judgement: j, Answer: a})
		}
	}
	for i := range r.Checks {
		add(r.Checks[i].Name, r.Checks[i].IsBlocking(), r.Checks[i].Judge)
	}
	for _, q := range r.Quality {
		add(q.Grader, false, q.Judge)
	}
	return items
}

// DrawSample returns the items to label next: each undecided person check, and the model-judged items of up to n
// trials. It excludes the items for which isLabelled is true.
//
// Trials are drawn pseudorandomly, one from each task before a second from any, because the intervals count tasks. The
// order is deterministic and independent of verdicts, so a later sample continues the previous one.
func DrawSample(trials []*evidence.Record, n int, isLabelled func(item string) bool) []Item {
	var sample []Item
	selected := map[string]bool{}
	for _, items := range shuffleTrials(trials) {
		drawn := false
		for _, item := range items {
			if selected[item.ID] || isLabelled(item.ID) || !item.ForPerson && n <= 0 {
				continue
			}
			selected[item.ID], drawn = true, drawn || !item.ForPerson
			sample = append(sample, item)
		}
		if drawn {
			n--
		}
	}
	return sample
}

// shuffleTrials returns the items of each trial, in sampling order.
func shuffleTrials(trials []*evidence.Record) [][]Item {
	type draw struct {
		round int
		hash  string
		items []Item
	}
	byTask := map[string][]draw{}
	for _, r := range trials {
		if items := ListItems(r); items != nil {
			byTask[r.Task] = append(byTask[r.Task], draw{hash: ComputeItemID(r.Variant+"\n"+formatTrialNumber(r), r.Task), items: items})
		}
	}
	order := func(a, b draw) int { return cmp.Or(a.round-b.round, strings.Compare(a.hash, b.hash)) }
	var draws []draw
	for _, task := range slices.Sorted(maps.Keys(byTask)) {
		slices.SortStableFunc(byTask[task], order)
		for round, d := range byTask[task] {
			d.round = round
			draws = append(draws, d)
		}
	}
	slices.SortStableFunc(draws, order)
	items := make([][]Item, len(draws))
	for i, d := range draws {
		items[i] = d.items
	}
	return items
}

// subjectDirectory, in a run directory, contains the judged texts. Labelling and regrading need them after the
// workspaces are deleted.
const subjectDirectory = "judged"

// Subject is all the data of one trial that a judge or a person is shown. It does not include the variant.
type Subject struct {
	Task      string          `json:"task"`
	Input     json.RawMessage `json:"input,omitzero"`
	Reference json.RawMessage `json:"reference,omitzero"`
	Text      string          `json:"text"`
}

// Encode returns the content of s and its content-addressed path, relative to a run directory.
func (s *Subject) Encode() (relative string, content []byte, err error) {
	content, err = json.Marshal(s)
	if err != nil {
		return "", nil, err
	}
	sum := sha256.Sum256(content)
	return path.Join(subjectDirectory, hex.EncodeToString(sum[:16])+".json"), content, nil
}

// Save writes s under dir, and returns its relative path.
func (s *Subject) Save(dir string) (string, error) {
	relative, content, err := s.Encode()
	if err != nil {
		return "", err
	}
	file := filepath.Join(dir, filepath.FromSlash(relative))
	if info, err := os.Stat(file); err == nil && info.Size() == int64(len(content)) {
		return relative, nil
	}
	if err := os.MkdirAll(filepath.Dir(file), 0o777); err != nil {
		return "", err
	}
	// Trials with the same text write the same bytes, so no lock is needed.
	f, err := os.OpenFile(file, os.O_WRONLY|os.O_CREATE, 0o666)
	if err != nil {
		return "", err
	}
	_, err = f.Write(content)
	return relative, errors.Join(err, f.Close())
}

// LoadSubject reads the subject at the path relative under dir. It returns an error if the file was modified.
func LoadSubject(dir, relative string) (*Subject, error) {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	content, err := root.ReadFile(filepath.FromSlash(relative))
	if err != nil {
		return nil, problem.AddLocation(problem.New(fmt.Sprintf("the judged text cannot be read (%v)", err), "keep the directory "+subjectDirectory+" beside the ledger"), dir, 0)
	}
	var s Subject
	if err := json.Unmarshal(content, &s); err == nil {
		if actual, _, _ := s.Encode(); actual == relative {
			return &s, nil
		}
	}
	return nil, problem.AddLocation(problem.New("the file is no longer the text that was judged", "restore the file, or run again"), filepath.Join(dir, relative), 0)
}
