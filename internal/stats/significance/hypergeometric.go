package significance

import (
	"cmp"
	"slices"
)

// Table is one task's passes and trials on each side of a comparison.
type Table struct {
	BaselinePasses, BaselineTrials   int
	CandidatePasses, CandidateTrials int
}

// TableCount represents Count tasks that have the same table.
type TableCount struct {
	Table
	Count int
}

// Complement returns the table with passes and failures exchanged, which turns a test for a drop
// into a test for a rise.
func (t Table) Complement() Table {
	return Table{t.BaselineTrials - t.BaselinePasses, t.BaselineTrials, t.CandidateTrials - t.CandidatePasses, t.CandidateTrials}
}

// IsConstant reports whether every permutation of the task's trials gives the same table. Such a
// task has no effect on any test.
func (t Table) IsConstant() bool {
	passes := t.BaselinePasses + t.CandidatePasses
	return passes == 0 || passes == t.BaselineTrials+t.CandidateTrials || t.BaselineTrials == 0 || t.CandidateTrials == 0
}

// margins are the totals of a table, which no permutation of its trials changes.
type margins struct{ baselineTrials, candidateTrials, passes int }

func (t Table) getMargins() margins {
	return margins{t.BaselineTrials, t.CandidateTrials, t.BaselinePasses + t.CandidatePasses}
}

// hypergeometric is the null distribution of the candidate's passes, given a table's margins.
type hypergeometric struct {
	margins
	// mass[i] is the probability of first+i passes, and cumulative[i] that of at most first+i.
	first            int
	mass, cumulative []float64
}

// negligibleMass is the probability, relative to the mode, below which a tail is truncated. The
// support then grows with the square root of the trial count.
const negligibleMass = 1e-40

func newHypergeometric(m margins) hypergeometric {
	lowest, highest := max(0, m.passes-m.baselineTrials), min(m.passes, m.candidateTrials)
	mode := int(float64(m.passes+1) * float64(m.candidateTrials+1) / float64(m.baselineTrials+m.candidateTrials+2))
	mode = min(max(mode, lowest), highest)
	ratioToNext := func(x int) float64 { // P(x+1) / P(x)
		return float64(m.passes-x) * float64(m.candidateTrials-x) / (float64(x+1) * float64(m.baselineTrials-m.passes+x+1))
	}
	h := hypergeometric{margins: m, first: mode, mass: []float64{1}}
	for p := 1.0; h.first > lowest && p > negligibleMass; h.first-- {
		p /= ratioToNext(h.first - 1)
		h.mass = append(h.mass, p)
	}
	slices.Reverse(h.mass)
	for x, p := mode, 1.0; x < highest && p > negligibleMass; x++ {
		p *= ratioToNext(x)
		h.mass = append(h.mass, p)
	}
	h.cumulative = make([]float64, len(h.mass))
	sum := 0.0
	for i, p := range h.mass {
		sum += p
		h.cumulative[i] = sum
	}
	for i := range h.mass {
		h.mass[i] /= sum
		h.cumulative[i] /= sum
	}
	return h
}

// getLowerTail returns the probability that the candidate has at most the specified number of passes.
func (h *hypergeometric) getLowerTail(passes int) float64 {
	if passes < h.first {
		return 0
	}
	return h.cumulative[min(passes-h.first, len(h.cumulative)-1)]
}

// marginGroup is the tasks that have the same margins, and so the same null distribution.
type marginGroup struct {
	hypergeometric
	taskCount int
	tables    []TableCount
}

// groupByMargins drops constant tables, and groups the others in an order that does not depend on
// the order of tables.
func groupByMargins(tables []TableCount) []marginGroup {
	tables = slices.DeleteFunc(slices.Clone(tables), func(t TableCount) bool { return t.Count <= 0 || t.IsConstant() })
	slices.SortFunc(tables, func(a, b TableCount) int {
		return cmp.Or(a.BaselineTrials-b.BaselineTrials, a.CandidateTrials-b.CandidateTrials,
			a.getMargins().passes-b.getMargins().passes, a.CandidatePasses-b.CandidatePasses)
	})
	var groups []marginGroup
	for _, t := range tables {
		if len(groups) == 0 || groups[len(groups)-1].margins != t.getMargins() {
			groups = append(groups, marginGroup{hypergeometric: newHypergeometric(t.getMargins())})
		}
		g := &groups[len(groups)-1]
		if last := len(g.tables) - 1; last >= 0 && g.tables[last].Table == t.Table {
			g.tables[last].Count += t.Count
		} else {
			g.tables = append(g.tables, t)
		}
		g.taskCount += t.Count
	}
	return groups
}
