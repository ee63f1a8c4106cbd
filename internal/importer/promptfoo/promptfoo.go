// Package promptfoo imports the JSON and JSON Lines output of promptfoo.
package promptfoo

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/zeebo/xxh3"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/importer/format"
	"github.com/evigate/evigate/internal/importer/source"
	"github.com/evigate/evigate/internal/jsonscan"
	"github.com/evigate/evigate/internal/parallel"
	"github.com/evigate/evigate/internal/problem"
	"github.com/evigate/evigate/internal/textfmt"
)

// Format is the input format of this package.
type Format struct{}

// Name implements [format.Format].
func (Format) Name() string { return "promptfoo" }

// Detect matches an output file, a Node API result or JSON Lines rows.
func (Format) Detect(s *source.File) bool {
	signature := s.Signature
	return signature.IsObjectWith("results.results") && signature.HasAny("evalId", "config", "results.stats", "results.version") ||
		signature.IsObjectWith("results.prompt", "results.success") || isRowList(s)
}

// isRowList reports whether s is JSON Lines output, which has no summary.
func isRowList(s *source.File) bool {
	return s.Signature.HasAll("success", "prompt") && s.Signature.HasAny("promptIdx", "testCase", "gradingResult")
}

type outputFile struct {
	file   *source.File
	evalID string
	config struct {
		Providers jsontext.Value                  `json:"providers"`
		Targets   jsontext.Value                  `json:"targets"`
		Default   jsonscan.Object[jsontext.Value] `json:"defaultTest"`
		Env       jsontext.Value                  `json:"env"`
	}
	metadata struct {
		Exported string `json:"exportedAt"`
	}
	stats *struct {
		Successes int `json:"successes"`
		Failures  int `json:"failures"`
		Errors    int `json:"errors"`
	}
	rowCount int
	// contentHash is equal for two files of one run, independent of row order.
	contentHash uint64
	// columns counts each column's rows.
	columns map[resultColumn]int
	// indexes contains the 0-based testIdx values.
	indexes map[int]bool
	// assertions contains each test's distinct assertion lists, since tests can have equal variables.
	assertions format.ConfigSets
}

// resultColumn is a provider with a prompt: one variant.
type resultColumn struct {
	provider, prompt string
	index            int
}

func (f *outputFile) scanRows(rows func(produce parallel.Producer[jsonscan.Value]) error) error {
	summary := jsonscan.Fields{"results": func(sc *jsonscan.Scanner) error { return rows(sc.ReadElements) }, "stats": &f.stats}
	return f.file.ScanJSON(func(sc *jsonscan.Scanner) error {
		switch {
		case isRowList(f.file):
			return rows(sc.ReadRows)
		case f.file.Signature.Keys["results"] == '[': // the return value of the Node API
			return summary.ReadAll(sc)
		default:
			return jsonscan.Fields{"evalId": &f.evalID, "config": &f.config, "metadata": &f.metadata, "results": summary.ReadAll}.ReadAll(sc)
		}
	})
}

func (f *outputFile) indexRows() error {
	type rowSummary struct {
		column           resultColumn
		test, assertions string
		index            jsonscan.Text
		content          uint64
	}
	return f.scanRows(func(produce parallel.Producer[jsonscan.Value]) error {
		return format.DecodeParallel(produce, func(row *rowIdentity) rowSummary {
			column, test := row.getColumn(), row.hashTest()
			content := xxh3.HashString(strings.Join([]string{column.provider, column.prompt, test, string(row.TestIndex),
				strconv.FormatBool(format.Deref(row.Success)), strconv.FormatFloat(format.Deref(row.Latency), 'g', -1, 64)}, "\x00"))
			return rowSummary{column, test, row.hashAssertions(), row.TestIndex, content}
		}, func(s rowSummary, _ int) error {
			f.rowCount++
			f.contentHash += s.content
			f.columns[s.column]++
			if n, err := strconv.ParseUint(string(s.index), 10, 24); err == nil {
				f.indexes[int(n)] = true
			}
			f.assertions.AddConfig(s.test, s.assertions)
			return nil
		})
	})
}

func (Format) Read(session *format.Session, files []*source.File) error {
	var outputs []*outputFile
	prompts := map[string]bool{}
	for _, s := range files {
		f := &outputFile{file: s, columns: map[resultColumn]int{}, indexes: map[int]bool{}, assertions: format.ConfigSets{}}
		if err := f.indexRows(); err != nil {
			return err
		}
		session.RegisterSecrets(f.config.Providers, f.config.Targets, f.config.Env)
		for _, m := range f.config.Default {
			if m.Name != "vars" {
				session.RegisterSecrets(m.Value)
			}
		}
		for column := range f.columns {
			session.RegisterSecrets(jsonscan.Quote(column.provider))
			prompts[column.prompt] = true
		}
		outputs = append(outputs, f)
	}
	// A resumed or retried eval retains its ID. Sort its latest export first, and JSON Lines, which has no ID, last.
	slices.SortStableFunc(outputs, func(a, b *outputFile) int {
		return cmp.Or(strings.Compare(b.evalID, a.evalID), strings.Compare(b.metadata.Exported, a.metadata.Exported), b.rowCount-a.rowCount)
	})
	exports := map[uint64]string{}
	for _, f := range outputs {
		run, err := f.file.GetRunID(cmp.Or(f.evalID, exports[f.contentHash]))
		if err != nil {
			return err
		}
		if f.evalID != "" {
			exports[f.contentHash] = run
		}
		if session.IsDuplicateRun(f.file, run) {
			continue
		}
		if err := f.emitRecords(session, run, f.nameVariants(session, len(prompts) > 1)); err != nil {
			return err
		}
	}
	return nil
}

// nameVariants names each column by its provider, by its prompt if byPrompt is true, and by a hash on collision.
func (f *outputFile) nameVariants(session *format.Session, byPrompt bool) map[resultColumn]string {
	names, uses := map[resultColumn]string{}, map[string]int{}
	for column := range f.columns {
		provider, _, _ := strings.Cut(column.provider, "?") // a URL's query can contain a secret
		name := cmp.Or(provider, f.file.GetBaseName())
		if byPrompt {
			name += " | " + shortenPromptLabel(column.prompt)
		}
		name = session.GetMasker().MaskString(name)
		names[column] = name
		uses[name]++
	}
	for column, name := range names {
		if uses[name] > 1 {
			names[column] += "#" + format.HashStrings(column.provider, column.prompt, strconv.Itoa(column.index))[:6]
		}
	}
	return names
}

// shortenPromptLabel shortens label, which defaults to the full prompt.
func shortenPromptLabel(label string) string {
	const longest = 32
	if len(label) <= longest && !strings.Contains(label, "\n") {
		return label
	}
	return problem.TruncateText(strings.Join(strings.Fields(problem.TruncateText(label, 200)), " "), longest-8) + " " + format.HashStrings(label)[:6]
}

// countMissingTests returns a lower bound on the missing trials per column. promptfoo records no plan, but an
// interrupted run leaves gaps in testIdx, or a summary count above the row count.
func (f *outputFile) countMissingTests() (n int) {
	for index := range f.indexes {
		n = max(n, index+1-len(f.indexes))
	}
	if s, columns := f.stats, len(f.columns); s != nil {
		n = max(n, (s.Successes+s.Failures+s.Errors-f.rowCount+columns-1)/columns)
	}
	return n
}

func (f *outputFile) emitRecords(session *format.Session, run string, variants map[resultColumn]string) error {
	if f.rowCount == 0 {
		return session.ReportEmptyLog(f.file.Name, run, f.file.GetBaseName(), 0, "the results array is empty")
	}
	var t format.VerdictCounts
	var unchecked, replayed int
	masker, missing := session.GetMasker(), f.countMissingTests()
	err := f.scanRows(func(produce parallel.Producer[jsonscan.Value]) error {
		return format.DecodeParallel(produce, func(row *resultRow) convertedRow {
			r, test := row.buildRecord(session), row.hashTest()
			r.Run, r.Variant = run, variants[row.getColumn()]
			if missing > 0 {
				r.Planned = f.columns[row.getColumn()] + missing
			}
			r.Task = problem.TruncateText(masker.MaskString(row.getTitle()), 48) + " " + test[:8] + f.assertions.GetSuffix(test, row.hashAssertions())
			return convertedRow{r, row.hasNoAssertions()}
		}, func(trial convertedRow, line int) error {
			r := trial.record
			t.AddRecord(r)
			if r.Replayed {
				replayed++
			}
			if r.Standing() == evidence.StandingPassed && trial.hasNoAssertions {
				// The trial counts as passed in the rate, but the unavailable rule makes a gate inconclusive.
				r.Rules = []evidence.Rule{{Name: "the test asserts something", State: evidence.Unavailable, Reason: "promptfoo passed it with no assertion"}}
				unchecked++
			}
			return session.EmitRecord(r, f.file, line)
		})
	})
	if err != nil {
		return err
	}
	if unchecked > 0 {
		session.Warnf(f.file.Name, "%s passed with no assertion, so nothing was checked and a gate is inconclusive", textfmt.Pluralize(unchecked, "trial"))
	}
	if missing > 0 {
		session.Warnf(f.file.Name, "the rows of at least %s are missing, and count as unscored", textfmt.Pluralize(missing, "test"))
	}
	if replayed > 0 {
		session.Warnf(f.file.Name, "%s came from promptfoo's cache: no fresh evidence; run it with --no-cache", textfmt.Pluralize(replayed, "trial"))
	}
	var recorded *float64
	if f.stats != nil {
		recorded = new(float64(f.stats.Successes) / float64(t.Trials))
	}
	t.WarnDifferences(session, f.file, "promptfoo", recorded)
	return nil
}
