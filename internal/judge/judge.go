// Package judge grades, with models and people, the checks and rubrics that no predicate can evaluate. A model error
// is never a verdict: it makes the check unavailable.
package judge

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/judge/calibrate"
	"github.com/evigate/evigate/internal/judge/label"
	"github.com/evigate/evigate/internal/judge/simuser"
	"github.com/evigate/evigate/internal/llm"
	"github.com/evigate/evigate/internal/problem"
	"github.com/evigate/evigate/internal/rule"
	"github.com/evigate/evigate/internal/secret"
	"github.com/evigate/evigate/internal/suite"
)

// Options configures a [Grader].
type Options struct {
	// Dir is the run directory. It need not exist before the first trial is graded.
	Dir string
	// Mask is applied to everything that is sent to a model or stored.
	Mask *secret.Masker
	// Price may be nil.
	Price llm.PriceFunc
}

// Grader contains the compiled judges of a suite. It is safe for concurrent use.
type Grader struct {
	// User is the suite's simulated user, which shares the judges' model clients and their concurrency limits.
	User *simuser.User

	options Options
	suite   *suite.Suite
	pool    *llm.Pool

	checks, quality map[string]*judge
	taskChecks      map[string]map[string]*judge

	cache        *VerdictCache // nil if the suite has no judge
	labels       label.Set
	calibrations []evidence.Calibration
}

// Open validates the models, judges and conversations of s. It opens no connection and writes nothing.
func Open(s *suite.Suite, options Options) (*Grader, error) {
	p := &Grader{options: options, suite: s, quality: map[string]*judge{}, taskChecks: map[string]map[string]*judge{}}
	if err := p.compileSuite(); err != nil {
		return nil, s.LocateError(err)
	}
	if len(p.checks)+len(p.quality)+len(p.taskChecks) == 0 {
		return p, nil
	}
	p.assignReaders()
	var cacheErr, labelsErr, calibrationsErr error
	p.cache, cacheErr = OpenVerdictCache(options.Dir)
	p.labels, labelsErr = label.Load(options.Dir)
	p.calibrations, calibrationsErr = calibrate.Load(s.GetCalibrationPath())
	return p, cmp.Or(cacheErr, labelsErr, calibrationsErr)
}

// Close closes the verdict cache and the model connections.
func (p *Grader) Close() error {
	p.pool.Close()
	return p.cache.Close()
}

// Calibrations returns the suite's saved calibrations, for the run line. It includes stale ones, so that the gate can
// distinguish stale from missing.
func (p *Grader) Calibrations() []evidence.Calibration { return p.calibrations }

// ComputeJobCount returns the default number of concurrent trials: minimum, or enough to reach each model's configured
// concurrency. That is 1.5 times what the calls alone need, because a trial also spends time in its agent.
func (p *Grader) ComputeJobCount(minimum int) int {
	callsPerTrial := map[string]int{}
	for _, j := range slices.Concat(slices.Collect(maps.Values(p.checks)), slices.Collect(maps.Values(p.quality))) {
		for _, name := range j.models {
			callsPerTrial[name] += len(j.questions)
		}
	}
	jobCount := minimum
	for _, name := range p.pool.ListSelected() {
		callCount := max(callsPerTrial[name], 1)
		jobCount = max(jobCount, min((p.pool.Configs[name].Concurrency*3/2+callCount-1)/callCount, suite.MaxJobs))
	}
	return jobCount
}

// SumCost returns the cost of the judges and the simulated user of r, in US dollars.
func SumCost(r *evidence.Record) (usd float64) {
	if r.UserCost != nil {
		usd = r.UserCost.USD
	}
	for _, j := range listJudgements(r) {
		if j.Cost != nil {
			usd += j.Cost.USD
		}
	}
	return usd
}

func listJudgements(r *evidence.Record) (all []*evidence.Judgement) {
	for _, c := range r.Checks {
		all = append(all, c.Judge)
	}
	for _, q := range r.Quality {
		all = append(all, q.Judge)
	}
	return slices.DeleteFunc(all, func(j *evidence.Judgement) bool { return j == nil })
}

func (p *Grader) sanitizeReason(text string) string { return llm.SanitizeText(p.options.Mask, text) }

// taskJudgeName is the calibration name of the judged checks of individual tasks. One task's question cannot have
// labels from enough tasks, so they are calibrated together as one judge.
const taskJudgeName = "task checks"

// judge is a compiled check or rubric. If models is nil, a person decides it.
type judge struct {
	questions []question
	material  suite.Material
	file      *rule.Template
	when      *rule.Expr

	models   []string
	majority bool
	prompt   string
	version  string
	// methodDigest hashes the prompt, models and settings. pin also includes the questions.
	methodDigest, pin string
	// name is the calibration name, if it differs from the check's name.
	name string
	// blocks is true for a check that affects the outcome.
	blocks bool
	readBy []string
}

type question struct {
	source string
	text   *rule.Template
	weight float64
}

func (p *Grader) compileSuite() (err error) {
	s := p.suite
	p.pool, err = llm.NewPool(s.Models, p.options.Price)
	if err != nil {
		return err
	}
	p.checks, err = p.compileChecks(s.Checks)
	if err != nil {
		return err
	}
	for i, g := range s.Quality {
		if g.Judge == nil {
			continue
		}
		p.quality[g.Name], err = p.compileRubric(&g)
		if err != nil {
			return problem.PrependPath(err, "quality", i)
		}
	}
	for i := range s.Tasks.List {
		task := &s.Tasks.List[i]
		checks, err := p.compileChecks(task.Checks)
		if err != nil {
			return s.LocateTaskError(i, err)
		}
		if len(checks) > 0 {
			p.taskChecks[task.ID] = checks
		}
	}
	p.poolTaskChecks()
	p.User, err = simuser.New(s, p.pool, p.options.Mask)
	if err != nil {
		return err
	}
	return p.pool.CreateClients()
}

func (p *Grader) compileChecks(checks []suite.Check) (map[string]*judge, error) {
	compiled := map[string]*judge{}
	for i, c := range checks {
		var j *judge
		var err error
		kind := "judge"
		switch {
		case c.Judge != nil:
			j, err = p.compileJudge([]suite.Criterion{{Question: c.Judge.Question}}, c.Judge.Material, &c.Judge.Asking, false)
		case c.Person != nil:
			kind = "person"
			j, err = p.compileJudge([]suite.Criterion{{Question: c.Person.Question}}, c.Person.Material, nil, false)
		default:
			continue
		}
		if err != nil {
			return nil, problem.PrependPath(err, "checks", i, kind)
		}
		if c.Name == "" {
			return nil, problem.PrependPath(problem.New("the check has no name", "add name: its labels and calibration are reported under it"), "checks", i)
		}
		if c.When != "" {
			j.when, err = rule.Compile(c.When)
			if err != nil {
				return nil, problem.PrependPath(err, "checks", i, "when")
			}
		}
		j.blocks, compiled[c.Name] = c.IsBlocking(), j
	}
	return compiled, nil
}

func (p *Grader) compileRubric(g *suite.Grader) (*judge, error) {
	if g.Name == "" {
		return nil, problem.New("the grader has no name", "add name: its labels and calibration are reported under it")
	}
	modelSettings := g.Judge.Asking
	modelSettings.Version = cmp.Or(modelSettings.Version, g.Version)
	j, err := p.compileJudge(g.Judge.Rubric, g.Judge.Material, &modelSettings, true)
	return j, problem.PrependPath(err, "judge")
}

// compileJudge compiles a judge that a person decides if modelSettings is nil.
func (p *Grader) compileJudge(criteria []suite.Criterion, m suite.Material, modelSettings *suite.Asking, rubric bool) (j *judge, err error) {
	j = &judge{material: m}
	if len(criteria) == 0 {
		return nil, problem.New("the rubric has no questions", "list them, as in rubric: [Is it clear?, {question: Is it short?, weight: 2}]")
	}
	for i, c := range criteria {
		q, err := compileQuestion(c)
		if err == nil && slices.ContainsFunc(j.questions, func(other question) bool { return other.source == q.source }) {
			err = problem.New("this question is asked twice", "ask it once, with a weight")
		}
		if err != nil && rubric {
			return nil, problem.PrependPath(err, "rubric", i)
		} else if err != nil {
			return nil, err
		}
		j.questions = append(j.questions, q)
	}
	if m.File != "" && m.Transcript {
		return nil, problem.New("file and transcript are both set", "remove one")
	}
	j.file, err = compileTaskTemplate(m.File)
	if err != nil {
		return nil, problem.PrependPath(err, "file")
	}
	if modelSettings == nil {
		return j, nil
	}
	return j, p.compileModelSettings(j, modelSettings)
}

func compileQuestion(c suite.Criterion) (q question, err error) {
	q = question{source: strings.TrimSpace(c.Question), weight: 1}
	if q.source == "" {
		return q, problem.New("there is no question", "write one to which yes is a pass, as in question: Does it name its sources?")
	}
	if c.Weight != nil {
		q.weight = *c.Weight
		if !(q.weight > 0) || math.IsInf(q.weight*1e6, 0) {
			return q, problem.PrependPath(problem.New(fmt.Sprintf("invalid weight %v", q.weight), "write a number above 0"), "weight")
		}
	}
	q.text, err = compileTaskTemplate(q.source)
	return q, problem.PrependPath(err, "question")
}

// compileTaskTemplate rejects every variable except task, so that an agent's output never reaches a system prompt.
func compileTaskTemplate(source string) (*rule.Template, error) {
	t, err := rule.CompileTemplate(source)
	if err == nil && t.UsesVariable("reply", "calls", "record", "checks", "quality", "outcome", "claim", "variant", "trial", "key") {
		err = problem.New("only the task may be used here", "the agent's output is passed to the judge as data; use task.input, task.expected or task.id")
	}
	return t, err
}

func (p *Grader) compileModelSettings(j *judge, a *suite.Asking) (err error) {
	if a.Combine != "" && a.Combine != "all" && a.Combine != "majority" {
		return problem.PrependPath(problem.New(fmt.Sprintf("%q is unknown", a.Combine), "use all or majority"), "combine")
	}
	j.models, err = p.pool.SelectModels(a.Model)
	if err != nil {
		return err
	}
	j.majority, j.prompt, j.version = a.Combine == "majority", llm.AppendInstructions(preamble, a.Instructions), a.Version
	parts := []string{j.prompt, verdictSchema, j.version, fmt.Sprint(j.majority, j.material)}
	for _, name := range j.models {
		model := p.pool.Configs[name]
		parts = append(parts, model.EncodeBehavior())
	}
	j.methodDigest = suite.ComputeDigest(parts...)
	j.pin = suite.ComputeDigest(append([]string{j.methodDigest}, j.listWeightedQuestions()...)...)
	return nil
}

func (j *judge) listWeightedQuestions() []string {
	var parts []string
	for _, q := range j.questions {
		parts = append(parts, fmt.Sprint(q.weight, " ", q.source))
	}
	return parts
}

// poolTaskChecks assigns one name and one pin to the judged task checks that share a methodDigest.
func (p *Grader) poolTaskChecks() {
	pools := map[string][]*judge{}
	for _, checks := range p.taskChecks {
		for _, j := range checks {
			if j.models != nil {
				pools[j.methodDigest] = append(pools[j.methodDigest], j)
			}
		}
	}
	for method, pool := range pools {
		var questions []string
		for _, j := range pool {
			questions = append(questions, j.listWeightedQuestions()...)
		}
		slices.Sort(questions)
		pin := suite.ComputeDigest(method, suite.ComputeDigest(slices.Compact(questions)...))
		for _, j := range pool {
			j.name, j.pin = taskJudgeName, pin
			if len(pools) > 1 {
				j.name += " " + method[:6]
			}
		}
	}
}

// assignReaders records the rules and scores that can read each judge's verdict. The gate then requires that judge's
// calibration even for a non-blocking check, and those readers count only while it has a verdict.
func (p *Grader) assignReaders() {
	rubricReaders := p.findReaders("quality", "record")
	checkReaders := map[bool][]string{false: p.findReaders("quality", "record", "checks"), true: p.findReaders("quality", "record", "checks", "outcome")}
	for _, j := range p.quality {
		j.readBy = rubricReaders
	}
	for _, judges := range append(slices.Collect(maps.Values(p.taskChecks)), p.checks) {
		for _, j := range judges {
			j.readBy = checkReaders[j.blocks]
		}
	}
}

// findReaders returns the names of the rules and scores that use any of variables.
func (p *Grader) findReaders(variables ...string) (names []string) {
	addIfReader := func(name string, sources ...string) {
		if slices.ContainsFunc(sources, func(source string) bool {
			e, err := rule.Compile(source, "text", "json", "rows", "files", "headers", "call")
			return source != "" && (err != nil || e.UsesVariable(variables...))
		}) {
			names = append(names, name)
		}
	}
	for _, r := range p.suite.Rules {
		addIfReader(r.FormatTitle(), r.Expect, r.When, r.Where, r.Same)
	}
	for _, g := range p.suite.Quality {
		addIfReader(cmp.Or(g.Name, "quality"), g.Score)
	}
	return names
}
