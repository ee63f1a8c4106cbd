package calibrate

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/catalog"
	"github.com/evigate/evigate/internal/judge/label"
	"github.com/evigate/evigate/internal/problem"
	"github.com/evigate/evigate/internal/recordops"
	"github.com/evigate/evigate/internal/textfmt"
)

// jointName is the name of the combined calibration of all blocking judges.
const jointName = "all blocking judges"

// ListItems returns the items to compare with human labels: each judged question or, if trials have none, each trial's
// outcome.
func ListItems(trials []*evidence.Record) (items []label.Item, judged bool) {
	for _, r := range trials {
		items = append(items, label.ListItems(r)...)
	}
	if items != nil {
		return items, true
	}
	for _, r := range trials {
		id := label.ComputeItemID(strconv.Itoa(*r.Trial), fmt.Sprintf("%q", []string{r.Run, r.Variant, r.Task}))
		answer := &evidence.Answer{State: r.State(), Votes: []evidence.Vote{{State: r.State(), Reason: r.GetFailureReason()}}}
		items = append(items, label.Item{ID: id, Record: r, Name: "outcome", Judgement: &evidence.Judgement{}, Answer: answer})
	}
	return items, false
}

// ratingGroup is the labelled items of one judge.
type ratingGroup struct {
	ratings    []rating
	seen       map[string]bool
	models, by []string
}

// addRating counts an item once, regardless of how many trials produced its text.
func (g *ratingGroup) addRating(id string, r rating, models string, labels []label.Label) {
	if g.seen[id] {
		return
	}
	g.seen[id], g.ratings = true, append(g.ratings, r)
	if r.judge != noVerdict && models != "" {
		g.models = insertSorted(g.models, strings.Split(models, recordops.ModelSeparator)...)
	}
	for _, l := range labels {
		if !slices.ContainsFunc(g.by, func(by string) bool { return strings.EqualFold(by, l.By) }) {
			g.by = insertSorted(g.by, l.By)
		}
	}
}

func insertSorted(sorted []string, more ...string) []string {
	for _, s := range more {
		if i, computeRecall := slices.BinarySearch(sorted, s); !computeRecall {
			sorted = slices.Insert(sorted, i, s)
		}
	}
	return sorted
}

// MeasureRun measures each judge of items against labels. It also returns a calibration, dated now, for each judge
// that has a pin.
func MeasureRun(items []label.Item, labels label.Set, now time.Time) (*Result, []evidence.Calibration, error) {
	groups := map[[2]string]*ratingGroup{}
	for _, item := range items {
		if item.ForPerson {
			continue
		}
		key := [2]string{item.GetJudgeName(), item.Judgement.Pin}
		if groups[key] == nil {
			groups[key] = &ratingGroup{seen: map[string]bool{}}
		}
		if itemLabels := labels[item.ID]; itemLabels != nil {
			groups[key].addRating(item.ID, newRating(&item, itemLabels), item.Judgement.Model, itemLabels)
		}
	}
	if len(groups) == 0 {
		return nil, nil, problem.New("no model judged these trials, so there is nothing to calibrate", "a person's checks need only evigate label")
	}
	result := &Result{Format: evidence.Format}
	var calibrations []evidence.Calibration
	addCalibration := func(j *Judge, g *ratingGroup, joint bool) {
		if j.Pin != "" && j.Tasks > 0 {
			calibrations = append(calibrations, evidence.Calibration{Judge: j.Name, Pin: j.Pin, Models: g.models, Joint: joint,
				Run: items[0].Record.Run, At: now.UTC().Format(time.RFC3339Nano), By: g.by, Tasks: j.countConfusionByTask()})
		}
	}
	for _, key := range slices.SortedFunc(maps.Keys(groups), func(a, b [2]string) int { return slices.Compare(a[:], b[:]) }) {
		g := groups[key]
		j := measureJudge(key[0], passOrFail, g.ratings)
		if j.Tasks == 0 {
			result.Notes = append(result.Notes, fmt.Sprintf("judge %q has no labelled verdict, of %s", j.Name, textfmt.Pluralize(j.Trials, "labelled item")))
			continue
		}
		if question, weakest := findWeakQuestion(j, g.ratings); weakest != nil {
			j = weakest
			result.Notes = append(result.Notes, fmt.Sprintf("judge %q is measured on the question %q alone, whose kappa is below that of all its questions; "+
				"reword or remove that question", j.Name, problem.TruncateText(question, 120)))
		}
		j.Pin, j.Models, j.By = key[1], g.models, g.by
		result.Judges = append(result.Judges, j)
		addCalibration(j, g, false)
	}
	if result.Judges == nil {
		return nil, nil, problem.New("no verdict of a judge has a label", "draw a sample with evigate label RUN --sample 50 > labels.csv, fill it in, and pass it with --labels")
	}
	if g, pin := rateBlockingJudges(items, labels); g.ratings != nil {
		j := measureJudge(jointName, passOrFail, g.ratings)
		j.Pin = pin
		addCalibration(j, g, true)
	}
	return result, calibrations, nil
}

func getScaleIndex(s evidence.State) int {
	return slices.Index([]evidence.State{evidence.Failed, evidence.Verified}, s)
}

func newRating(item *label.Item, labels []label.Label) rating {
	r := rating{judge: getScaleIndex(item.Answer.State)}
	r.Task, r.Question, r.Text = item.Record.Task, item.Question, item.Subject
	r.Where = fmt.Sprintf("%s trial %d", item.Record.Variant, *item.Record.Trial)
	for _, vote := range item.Answer.Votes {
		if vote.State == item.Answer.State {
			r.Reason = cmp.Or(r.Reason, vote.Reason)
		}
	}
	for _, l := range labels {
		r.humans, r.Note = append(r.humans, getScaleIndex(l.State)), cmp.Or(r.Note, l.Note)
	}
	return r
}

// rateBlockingJudges rates the trials whose outcome only judges decided and whose blocking questions all have labels.
// The corrected success rate applies to those trials.
func rateBlockingJudges(items []label.Item, labels label.Set) (g *ratingGroup, pin string) {
	g = &ratingGroup{seen: map[string]bool{}}
	var pins []string
	var trials []*evidence.Record
	blocking := map[*evidence.Record][]label.Item{}
	for _, item := range items {
		if !item.Blocking || item.ForPerson {
			continue
		}
		if getScaleIndex(item.Answer.State) != noVerdict {
			pins = insertSorted(pins, item.Judgement.Pin)
		}
		if blocking[item.Record] == nil {
			trials = append(trials, item.Record)
		}
		blocking[item.Record] = append(blocking[item.Record], item)
	}
	for _, r := range trials {
		unlabelled := slices.ContainsFunc(blocking[r], func(item label.Item) bool { return labels[item.ID] == nil })
		if unlabelled || !r.Standing().Scored() || !r.IsDecidedByJudges() {
			continue
		}
		trialRating := rating{judge: getScaleIndex(r.State()), humans: []int{1}}
		trialRating.Task = r.Task
		var id string
		var models []string
		var itemLabels []label.Label
		for _, item := range blocking[r] {
			if labels.ComputeVerdict(item.ID) != evidence.Verified {
				trialRating.humans[0] = 0
			}
			id, models, itemLabels = id+item.ID, append(models, item.Judgement.Model), append(itemLabels, labels[item.ID]...)
		}
		g.addRating(id, trialRating, strings.Join(models, recordops.ModelSeparator), itemLabels)
	}
	return g, recordops.ComputeJointPin(pins)
}

// findWeakQuestion returns the question with the lowest kappa interval, and its measurement, if that interval is
// entirely below the interval of pooled. The judge's other questions would otherwise hide it.
func findWeakQuestion(pooled *Judge, ratings []rating) (question string, weakest *Judge) {
	ratingsByQuestion := map[string][]rating{}
	for _, r := range ratings {
		ratingsByQuestion[r.Question] = append(ratingsByQuestion[r.Question], r)
	}
	bound := pooled.Metrics[catalog.JudgeKappaID].Lower
	for _, candidate := range slices.Sorted(maps.Keys(ratingsByQuestion)) {
		questionRatings := ratingsByQuestion[candidate]
		if len(questionRatings) < 2 || len(questionRatings) == len(ratings) {
			continue
		}
		measured := measureJudge(pooled.Name, passOrFail, questionRatings)
		if upper := measured.Metrics[catalog.JudgeKappaID].Upper; upper.IsFinite() && upper < bound {
			question, weakest, bound = candidate, measured, upper
		}
	}
	return question, weakest
}

// MeasureSlices is [MeasureRun] for the items of variants, or of all if variants is nil. If tag is set, it measures
// each judge separately for each value of the tag.
func MeasureSlices(items []label.Item, labels label.Set, variants []string, tag string) (*Result, error) {
	parts, known := map[string][]label.Item{}, []string{}
	for _, item := range items {
		r := item.Record
		known = insertSorted(known, r.Variant)
		if variants == nil || slices.Contains(variants, r.Variant) {
			parts[r.Tags[tag]] = append(parts[r.Tags[tag]], item)
		}
	}
	for _, name := range variants {
		if !slices.Contains(known, name) {
			return nil, problem.New(fmt.Sprintf("the input has no variant %q", name), problem.SuggestName(name, known))
		}
	}
	if tag != "" && len(parts) == 1 && parts[""] != nil {
		return nil, problem.New(fmt.Sprintf("no trial has the tag %q", tag), "name one that the tasks have")
	}
	all := &Result{Format: evidence.Format}
	var lastErr error
	for _, value := range slices.Sorted(maps.Keys(parts)) {
		suffix := ""
		if tag != "" {
			suffix = fmt.Sprintf("[%s=%s]", tag, cmp.Or(value, "(none)"))
		}
		part, _, err := MeasureRun(parts[value], labels, time.Time{})
		if err != nil {
			lastErr, all.Notes = err, append(all.Notes, suffix+" has no labelled verdict")
			continue
		}
		for _, j := range part.Judges {
			j.Name += suffix
		}
		all.Judges, all.Notes = append(all.Judges, part.Judges...), append(all.Notes, part.Notes...)
	}
	if all.Judges == nil {
		return nil, cmp.Or(lastErr, error(problem.New("there are no trials to measure", "name a run that has some")))
	}
	return all, nil
}
