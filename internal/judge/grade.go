package judge

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/judge/label"
	"github.com/evigate/evigate/internal/llm"
	"github.com/evigate/evigate/internal/llm/wire"
	"github.com/evigate/evigate/internal/problem"
	"github.com/evigate/evigate/internal/recordops"
	"github.com/evigate/evigate/internal/rule"
	"github.com/evigate/evigate/internal/secret"
	"github.com/evigate/evigate/internal/suite"
)

// Trial is the output of a trial that has just ended.
type Trial struct {
	Task      *suite.Task
	Workspace string
	// Reply is the untruncated reply, and Messages is the conversation, if there was one.
	Reply    string
	Messages []evidence.Message
}

// Grade returns the checks and scores of r, with the results of those that a model or a person decides. It does not modify r.
func (p *Grader) Grade(ctx context.Context, r *evidence.Record, t Trial) ([]evidence.Check, []evidence.Quality) {
	masker := p.options.Mask.WithSecretsIn(r, &t.Reply, &t.Messages)
	return p.gradeRecord(ctx, r, &gradingInput{task: t.Task, readText: t.readText, masker: masker, previous: &evidence.Record{}})
}

// Regrade is [Grader.Grade] for a stored trial. It reuses a verdict of previous whose judge and text are unchanged.
func (p *Grader) Regrade(ctx context.Context, r, previous *evidence.Record, task *suite.Task) ([]evidence.Check, []evidence.Quality) {
	readText := func(source string) (string, error) { return readStoredText(p.options.Dir, previous, source) }
	return p.gradeRecord(ctx, r, &gradingInput{task: task, readText: readText, masker: p.options.Mask, previous: previous})
}

// gradingInput is what the judges need of a new or stored trial.
type gradingInput struct {
	task     *suite.Task
	readText func(source string) (string, error)
	previous *evidence.Record
	// masker includes the secrets found in the trial's calls and messages.
	masker *secret.Masker
}

func (p *Grader) gradeRecord(ctx context.Context, r *evidence.Record, input *gradingInput) ([]evidence.Check, []evidence.Quality) {
	if p.cache == nil {
		return r.Checks, r.Quality
	}
	checks, scores := slices.Clone(r.Checks), slices.Clone(r.Quality)
	var group sync.WaitGroup
	for i := range checks {
		c := &checks[i]
		if j := cmp.Or(p.taskChecks[input.task.ID][c.Name], p.checks[c.Name]); j != nil && j.appliesTo(input.task) {
			group.Go(func() { p.gradeCheck(ctx, j, input, c) })
		}
	}
	for i := range scores {
		if j := p.quality[scores[i].Grader]; j != nil {
			group.Go(func() { p.gradeQuality(ctx, j, input, &scores[i]) })
		}
	}
	group.Wait()
	return checks, scores
}

// appliesTo evaluates the check's condition. It returns false after an error, so the check remains unavailable.
func (j *judge) appliesTo(task *suite.Task) bool {
	if j.when == nil {
		return true
	}
	isTrue, err := j.when.EvaluateBool(rule.Input{Task: new(task.ToRuleTask())})
	return isTrue && err == nil
}

func (p *Grader) gradeCheck(ctx context.Context, j *judge, input *gradingInput, c *evidence.Check) {
	var previous *evidence.Judgement
	if i := slices.IndexFunc(input.previous.Checks, func(old evidence.Check) bool { return old.Name == c.Name }); i >= 0 {
		previous = input.previous.Checks[i].Judge
	}
	var err error
	c.Judge, err = p.evaluateJudge(ctx, j, input, previous)
	switch _, isMissing := errors.AsType[missingOutputError](err); {
	case isMissing:
		c.State, c.Reason = evidence.Failed, p.sanitizeReason(err.Error())
	case err != nil:
		c.State, c.Reason = evidence.Unavailable, p.sanitizeReason(err.Error())
	case j.models == nil:
		p.labels.ApplyToCheck(c)
	default:
		c.State, c.Reason = c.Judge.Answers[0].State, formatAnswerReason(&c.Judge.Answers[0])
	}
}

func (p *Grader) gradeQuality(ctx context.Context, j *judge, input *gradingInput, q *evidence.Quality) {
	var previous *evidence.Judgement
	if i := slices.IndexFunc(input.previous.Quality, func(old evidence.Quality) bool { return old.Grader == q.Grader }); i >= 0 {
		previous = input.previous.Quality[i].Judge
	}
	// The version includes the pin, so that scores from different prompts or models are never averaged.
	q.Version, q.Score = strings.TrimPrefix(j.version+"-"+j.pin[:8], "-"), nil
	var err error
	q.Judge, err = p.evaluateJudge(ctx, j, input, previous)
	if err != nil {
		if _, isMissing := errors.AsType[missingOutputError](err); isMissing {
			q.Score = new(0.0)
		}
		q.Reason = p.sanitizeReason(err.Error())
		return
	}
	var passedWeight, totalWeight float64
	var failures []string
	for i := range q.Judge.Answers {
		answer := &q.Judge.Answers[i]
		totalWeight += j.questions[i].weight
		switch answer.State {
		case evidence.Verified:
			passedWeight += j.questions[i].weight
		case evidence.Failed:
			failures = append(failures, answer.Question+" "+formatAnswerReason(answer))
		default: // a score over the other questions would exclude one that may fail
			q.Reason = p.sanitizeReason(answer.Question + " " + formatAnswerReason(answer))
			return
		}
	}
	q.Score, q.Reason = new(passedWeight/totalWeight), p.sanitizeReason(strings.Join(failures, " "))
}

// evaluateJudge answers the questions of j. After an error, the judgement has only Source, Cost and ReadBy.
func (p *Grader) evaluateJudge(ctx context.Context, j *judge, input *gradingInput, previous *evidence.Judgement) (*evidence.Judgement, error) {
	result := &evidence.Judgement{}
	subject, err := p.prepareJudgement(j, input, result)
	if err == nil {
		saveResult := make(chan error, 1)
		go func() { // concurrently with the model calls
			_, err := subject.Save(p.options.Dir)
			saveResult <- err
		}()
		if j.models != nil {
			result.Name, result.Pin, result.Prompt, result.Version = j.name, j.pin, j.prompt, j.version
			if isReusable(previous, result) {
				result.Model, result.Answers, result.Cost, result.Usage = previous.Model, previous.Answers, previous.Cost, previous.Usage
			} else {
				p.collectVotes(ctx, j, subject, result)
			}
		}
		err = <-saveResult
	}
	if err != nil {
		result = &evidence.Judgement{Source: result.Source, Cost: result.Cost}
	}
	result.ReadBy = slices.Clone(j.readBy)
	return result, err
}

// prepareJudgement reads the text to grade, and sets the source, subject and unanswered questions of result.
func (p *Grader) prepareJudgement(j *judge, input *gradingInput, result *evidence.Judgement) (_ *label.Subject, err error) {
	task := input.task.ToRuleTask()
	result.Source, err = j.renderSource(&task)
	if err != nil {
		return nil, err
	}
	text, err := input.readText(result.Source)
	if err != nil {
		return nil, err
	}
	// An empty text has no defects, so a judge would often pass it.
	if strings.TrimSpace(text) == "" {
		return nil, missingOutputError("the " + result.Source + " is empty")
	}
	subject, err := p.buildSubject(j, input.task, text)
	if err != nil {
		return nil, err
	}
	input.masker.MaskValue(subject)
	for _, q := range j.questions {
		rendered, err := q.text.Render(rule.Input{Task: &task}, nil)
		if err != nil {
			return nil, fmt.Errorf("cannot render the question: %w", err)
		}
		result.Answers = append(result.Answers, evidence.Answer{Question: input.masker.MaskString(rendered), State: evidence.Unavailable})
	}
	result.Subject, _, err = subject.Encode()
	return subject, err
}

func isReusable(previous, current *evidence.Judgement) bool {
	return previous != nil && previous.Pin == current.Pin && previous.Subject == current.Subject &&
		slices.EqualFunc(previous.Answers, current.Answers, func(a, b evidence.Answer) bool {
			return a.Question == b.Question && (a.State == evidence.Verified || a.State == evidence.Failed)
		})
}

// collectVotes sends every question to every model concurrently. Each model's client limits its own calls.
func (p *Grader) collectVotes(ctx context.Context, j *judge, subject *label.Subject, result *evidence.Judgement) {
	voteCount := len(result.Answers) * len(j.models)
	verdicts, cached, completions := make([]verdict, voteCount), make([]bool, voteCount), make([]llm.Completion, voteCount)
	var group sync.WaitGroup
	for i := range verdicts {
		group.Go(func() {
			name, request := j.models[i%len(j.models)], buildRequest(j.prompt, result.Answers[i/len(j.models)].Question, subject)
			verdicts[i], cached[i] = p.cache.getOrFetch(computeCacheKey(p.pool.Configs[name], request), func() (v verdict) {
				v, completions[i] = p.fetchVerdict(ctx, name, request, subject.Text)
				return v
			})
		})
	}
	group.Wait()
	var servedModels []string
	for i, v := range verdicts {
		answer := &result.Answers[i/len(j.models)]
		answer.Votes = append(answer.Votes, evidence.Vote{By: j.models[i%len(j.models)], State: v.State, Reason: v.Reason, Cached: cached[i]})
		if v.State != evidence.Unavailable {
			servedModels = append(servedModels, v.Model)
		}
		if completions[i].Usage != nil {
			result.Usage = append(result.Usage, *completions[i].Usage)
		}
	}
	for i := range result.Answers {
		result.Answers[i].State = combineVotes(result.Answers[i].Votes, j.majority)
	}
	slices.Sort(servedModels)
	result.Model = cmp.Or(strings.Join(slices.Compact(servedModels), recordops.ModelSeparator), p.pool.Configs[j.models[0]].Model)
	result.Cost = p.pool.ComputeCost(completions)
}

func (p *Grader) fetchVerdict(ctx context.Context, modelName string, request wire.Request, gradedText string) (verdict, llm.Completion) {
	completion, err := p.pool.RequestCompletion(ctx, modelName, request)
	state, reason := evidence.Unavailable, ""
	if err == nil {
		state, reason, err = parseVerdict(completion.Text, gradedText)
	}
	if err != nil {
		reason = "no verdict: " + err.Error()
	}
	return verdict{Model: p.sanitizeReason(completion.Model), State: state, Reason: p.sanitizeReason(reason)}, completion
}

// combineVotes passes if all votes pass or, with majority, if more than half do. The result is unavailable while the
// missing votes could change it.
func combineVotes(votes []evidence.Vote, majority bool) evidence.State {
	requiredCount, counts := len(votes), map[evidence.State]int{}
	if majority {
		requiredCount = len(votes)/2 + 1
	}
	for _, v := range votes {
		counts[v.State]++
	}
	switch {
	case counts[evidence.Verified] >= max(requiredCount, 1):
		return evidence.Verified
	case len(votes)-counts[evidence.Failed] < requiredCount:
		return evidence.Failed
	}
	return evidence.Unavailable
}

// formatAnswerReason returns the reason of the first vote that agrees with a.
func formatAnswerReason(a *evidence.Answer) string {
	for _, v := range a.Votes {
		if v.State == a.State && len(a.Votes) > 1 {
			return problem.FormatReason(v.By, v.Reason)
		} else if v.State == a.State {
			return v.Reason
		}
	}
	return ""
}
