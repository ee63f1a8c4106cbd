package engine

import (
	"cmp"
	"slices"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/bounds"
	"github.com/evigate/evigate/internal/engine/counter"
)

// This file reduces the graders' verdicts and costs in a record, and sums them by task.

// The bits of a judge's role.
const (
	RoleBlocking = 1 << iota
	RoleQuality
	RoleRead
	RoleInvariant
)

// Sentinel values of the fields of [grading].
const (
	absent   = -1
	unpriced = -2
)

// grading contains the grader disagreement and the grading costs of one execution.
type grading struct{ disagreement, judgeUSD, userUSD float64 }

func (r *reducer) reduceGrading(record *evidence.Record, standing evidence.Standing) {
	g := grading{absent, absent, absent}
	if record.UserCost != nil {
		g.userUSD = record.UserCost.USD
	}
	for i := range record.Checks {
		if c := &record.Checks[i]; c.Judge != nil {
			role := 0
			if c.IsBlocking() {
				role = RoleBlocking
			}
			if c.Invariant {
				role |= RoleInvariant
			}
			r.reduceJudgement(&g, c.Name, c.Judge, role, c.State == evidence.Verified || c.State == evidence.Failed)
		}
	}
	low, high, scores := 1.0, 0.0, 0
	for i := range record.Quality {
		q := &record.Quality[i]
		if q.Judge != nil {
			r.reduceJudgement(&g, q.Grader, q.Judge, RoleQuality, q.Score != nil)
		}
		if q.Score != nil {
			low, high, scores = min(low, *q.Score), max(high, *q.Score), scores+1
		}
	}
	if g.disagreement == absent && scores > 1 {
		g.disagreement = high - low
	}
	if standing == evidence.StandingErrored {
		g.disagreement = absent
	}
	if g == (grading{absent, absent, absent}) {
		return
	}
	r.counters.incrementIf(counter.JudgesDecide, standing.Scored() && record.IsDecidedByJudges())
	r.sections = appendFloat(appendFloat(appendFloat(append(r.sections, sectionGrading), g.disagreement), g.judgeUSD), g.userUSD)
}

func (r *reducer) reduceJudgement(g *grading, name string, j *evidence.Judgement, role int, decided bool) {
	for _, answer := range j.Answers {
		condition, no := 0, 0
		for _, vote := range answer.Votes {
			switch vote.State {
			case evidence.Verified:
				condition++
			case evidence.Failed:
				no++
			default:
			}
		}
		if condition+no > 1 {
			g.disagreement = max(g.disagreement, float64(min(condition, no, 1)))
		}
	}
	if !j.IsByModel() {
		return
	}
	switch {
	case j.Cost == nil:
		g.judgeUSD = unpriced
	case g.judgeUSD != unpriced:
		g.judgeUSD = max(g.judgeUSD, 0) + min(max(j.Cost.USD, 0), bounds.MaxAmount)
	}
	if len(j.ReadBy) > 0 {
		role |= RoleRead
	}
	if decided { // without a verdict nothing depends on the judge, and its server may not have named the model
		id := r.names.intern(slotJudge, cmp.Or(j.Name, name), j.Pin+"\n"+j.Model)
		r.sections = appendInt(appendInt(append(r.sections, sectionJudge), id), role)
	}
}

// JudgeRole is the name id of a judge, and its role bits.
type JudgeRole struct{ NameID, Role int }

// GradingTotals contains the sums of a task's grading sections.
type GradingTotals struct {
	Roles               []JudgeRole
	Disagreement        float64
	MultiGraderCount    int
	JudgeCost, UserCost CostTotal
}

// CostTotal is the cost of all attempts, and the numbers of trials with and without a price.
type CostTotal struct {
	USD              float64
	Priced, Unpriced int
}

func (g *GradingTotals) addSection(e *execution, isLast bool) {
	if e.section == sectionJudge {
		if role := (JudgeRole{e.id, e.value}); isLast && !slices.Contains(g.Roles, role) {
			g.Roles = append(g.Roles, role)
		}
		return
	}
	if isLast && e.grading.disagreement != absent {
		g.Disagreement, g.MultiGraderCount = g.Disagreement+e.grading.disagreement, g.MultiGraderCount+1
	}
	g.JudgeCost.addAttempt(e.grading.judgeUSD, isLast)
	g.UserCost.addAttempt(e.grading.userUSD, isLast)
}

// addAttempt adds the cost of every attempt, and counts the trial at its last attempt.
func (s *CostTotal) addAttempt(usd float64, isLast bool) {
	s.USD += max(usd, 0)
	switch {
	case !isLast || usd == absent:
	case usd == unpriced:
		s.Unpriced++
	default:
		s.Priced++
	}
}
