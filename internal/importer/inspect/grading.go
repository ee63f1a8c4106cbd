package inspect

import (
	"cmp"
	"maps"
	"path"
	"slices"
	"strconv"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/importer/format"
	"github.com/evigate/evigate/internal/jsonscan"
	"github.com/evigate/evigate/internal/textfmt"
)

// runGrader converts a run's scores to verdicts. One primary scorer applies to every sample: --scorer, else the log's
// headline scorer, else its first.
type runGrader struct {
	candidateNames []string // for the primary score, most specific first
	isExplicit     bool     // set by --scorer
	primary        sampleScore
	scorers        []string
	byTask         map[string]*taskScores

	unreadable, offScale int
	isModelGraded        bool
}

type taskScores struct{ scored, passed, sum float64 }

func newRunGrader(log *evalLog, scorer string) *runGrader {
	g := &runGrader{isExplicit: scorer != "", byTask: map[string]*taskScores{}}
	results := &log.Results
	switch headline := results.Headline; {
	case g.isExplicit:
		g.candidateNames = []string{scorer}
	case headline.Scorer != "":
		g.candidateNames = []string{headline.Scorer + "." + headline.Score, headline.Scorer}
	case len(results.Scores) > 0:
		first := results.Scores[0]
		g.candidateNames = []string{first.Scorer + "." + first.Name, cmp.Or(first.Scorer, first.Name)}
	case len(log.Eval.Scorers) > 0:
		g.candidateNames = []string{log.Eval.Scorers[0].Name}
	}
	return g
}

func (g *runGrader) selectPrimaryScore(scores []sampleScore) {
	if len(g.candidateNames) == 0 && len(scores) > 0 {
		g.primary = scores[0]
	}
	for _, expected := range g.candidateNames {
		for _, nameOf := range []func(sampleScore) string{
			sampleScore.getName,
			func(s sampleScore) string { return s.scorer },
			func(s sampleScore) string { return s.key },
		} {
			// A scorer from a package is listed as package/name.
			if i := slices.IndexFunc(scores, func(s sampleScore) bool { return path.Base(nameOf(s)) == path.Base(expected) }); i >= 0 {
				g.primary = scores[i]
				return
			}
		}
	}
}

func (g *runGrader) setOutcome(t *sampleTrial) {
	r := t.record
	g.isModelGraded = g.isModelGraded || t.isModelGraded
	if g.primary.scorer == "" {
		// A scorer with several values writes a single NaN for a sample that it cannot score.
		g.selectPrimaryScore(slices.DeleteFunc(slices.Clone(t.scores), func(s sampleScore) bool { return s.value == nil && !s.unreadable && s.key == "" }))
	}
	var deciding sampleScore
	for _, s := range t.scores {
		if !slices.Contains(g.scorers, s.getName()) && len(g.scorers) < 100 {
			g.scorers = append(g.scorers, s.getName())
		}
		if s.getName() == g.primary.getName() {
			deciding = s
		}
	}
	if t.invalidated {
		r.Outcome = &evidence.Outcome{State: evidence.Unavailable, Reason: "the sample was invalidated"}
		return
	}
	if r.Status == evidence.InfraError {
		if deciding.value == nil {
			return
		}
		r.Status = "" // the task uses score_on_error
	}
	format.SetScore(r, cmp.Or(g.primary.getName(), "Inspect"), deciding.value)
	if r.Outcome.State != evidence.Verified && deciding.explanation != "" {
		r.Outcome.Reason = format.TruncateReason(r.Outcome.Reason + ": " + deciding.explanation)
	}
	if len(t.scores) > 1 {
		for _, s := range t.scores {
			format.AddScoreCheck(r, s.getName(), s.value, s.getName() == g.primary.getName())
		}
	}
	g.countScore(r, deciding)
}

func (g *runGrader) countScore(r *evidence.Record, deciding sampleScore) {
	switch state := r.Outcome.State; {
	case deciding.unreadable:
		g.unreadable++
	case deciding.value == nil:
	case state == evidence.Unavailable:
		g.offScale++
	default:
		task := g.byTask[r.Task]
		if task == nil {
			task = new(taskScores)
			g.byTask[r.Task] = task
		}
		task.scored++
		task.sum += *deciding.value
		if state == evidence.Verified {
			task.passed++
		}
	}
}

func (g *runGrader) reportGrading(session *format.Session, log *evalLog) error {
	s := log.file
	if g.isExplicit && g.primary.scorer == "" && len(g.scorers) > 0 && !slices.Contains(g.scorers, g.candidateNames[0]) {
		return format.NewUnknownScorerError(g.candidateNames[0], g.scorers)
	}
	if !g.isExplicit && g.primary.scorer != "" && len(g.scorers) > 1 {
		session.WarnDefaultScorer(s, g.primary.getName(), g.scorers)
	}
	if g.isModelGraded {
		session.Warnf(s.Name, "the token counts include those of the grader model")
	}
	switch {
	case g.unreadable > 0:
		session.Warnf(s.Name, "%s from %s is neither a number nor C, P, I or N: Inspect counts that as 0, here it is unscored", textfmt.Pluralize(g.unreadable, "score"), g.primary.getName())
	case g.offScale > 0:
		session.Warnf(s.Name, "%s gave %s above 1; the scale is unknown, so those trials are unscored", g.primary.getName(), textfmt.Pluralize(g.offScale, "score"))
	case len(g.byTask) > 0:
		g.warnMetricMismatch(session, log)
	}
	return nil
}

func (g *runGrader) warnMetricMismatch(session *format.Session, log *evalLog) {
	var rate, mean float64
	for _, id := range slices.Sorted(maps.Keys(g.byTask)) {
		task, n := g.byTask[id], float64(len(g.byTask))
		rate, mean = rate+task.passed/task.scored/n, mean+task.sum/task.scored/n
	}
	metric, recorded, reducer := g.getRecordedMetric(log)
	reason := "the summary does not match the samples"
	switch {
	case metric == "" || format.IsApproxEqual(recorded, rate):
		return
	case format.IsApproxEqual(recorded, mean):
		reason = "the log gives partial credit, as task_quality does"
	case format.IsApproxEqual(recorded/100, mean):
		reason = "the log's value is in percent"
	case reducer != "" && reducer != "mean":
		reason = "the log reduces each sample's epochs by " + reducer
	}
	session.Warnf(log.file.Name, "the log's %s is %.4g and task_success is %.4g: %s", metric, recorded, rate, reason)
}

func (g *runGrader) getRecordedMetric(log *evalLog) (metric string, value float64, reducer string) {
	var reducers []string
	_ = jsonscan.Unmarshal(log.Eval.Config.Reducer, &reducers) // the default reducer is the mean
	for _, score := range log.Results.Scores {
		if score.Name != cmp.Or(g.primary.key, g.primary.scorer) {
			continue
		}
		for _, m := range score.Metrics {
			if x, err := strconv.ParseFloat(jsonscan.ToText(m.Value.Value), 64); err == nil && (m.Name == "accuracy" || m.Name == "mean") {
				return m.Name, x, cmp.Or(append([]string{score.Reducer}, reducers...)...)
			}
		}
	}
	return "", 0, ""
}
