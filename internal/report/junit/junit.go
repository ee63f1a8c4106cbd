// Package junit renders results as JUnit XML.
package junit

import (
	"bufio"
	"cmp"
	"encoding/xml"
	"fmt"
	"io"
	"iter"
	"slices"
	"strconv"
	"strings"

	"github.com/evigate/evigate/gate"
	"github.com/evigate/evigate/internal/catalog"
	"github.com/evigate/evigate/internal/escape"
	"github.com/evigate/evigate/internal/explore"
	"github.com/evigate/evigate/internal/judge/calibrate"
	"github.com/evigate/evigate/internal/problem"
	"github.com/evigate/evigate/internal/report/content"
	"github.com/evigate/evigate/internal/textfmt"
	"github.com/evigate/evigate/metric"
)

// maxListedTrials is the number of trials in the test case of one task.
const maxListedTrials = 10

// The child elements of a testcase.
const (
	elementFailure   = "failure"
	elementError     = "error"
	elementSkipped   = "skipped"
	elementSystemOut = "system-out"
)

// testSuite has an iterator because there may be a million cases: one pass counts them and another writes them.
type testSuite struct {
	name  string
	cases iter.Seq[testCase]
}

type testCase struct {
	name    string
	seconds float64
	// element is the child element, or empty if there is none. errorType is its type attribute.
	element, errorType string
	describe           func() (message string, lines []string)
}

// Write writes a test case for each gate and each task of every candidate. CI systems fail a build on
// any failure or error, so a variant that passes has neither, and an inconclusive result is an error.
func Write(w io.Writer, result *gate.Result) error {
	var suites []testSuite
	for _, variant := range content.IndexVariants(content.ListCandidates(result)) {
		if variant.Broken.Count > 0 {
			suites = append(suites, testSuite{variant.Name + ".baseline", listBrokenCases(variant.Broken)})
		}
		if variant.Verdict != "" {
			suites = append(suites, testSuite{variant.Name + ".gate", listGateCases(variant.Gates)})
		}
		suites = append(suites, testSuite{variant.Name + ".tasks", listTaskCases(variant)})
	}
	return writeSuites(w, suites)
}

// WriteCalibration writes a test case for each gate of each judge.
func WriteCalibration(w io.Writer, result *calibrate.Result) error {
	var suites []testSuite
	for _, judge := range result.Judges {
		suites = append(suites, testSuite{cmp.Or(judge.Name, "judge") + ".calibration", listGateCases(judge.Gates)})
	}
	return writeSuites(w, suites)
}

// caseCounts are the attributes of a suite. The time is always written, because some readers show NaN without it.
type caseCounts struct {
	tests, failures, errors, skipped int
	seconds                          float64
}

func (n *caseCounts) addCase(c testCase) {
	n.tests, n.seconds = n.tests+1, n.seconds+c.seconds
	switch c.element {
	case elementFailure:
		n.failures++
	case elementError:
		n.errors++
	case elementSkipped:
		n.skipped++
	}
}

func (n caseCounts) String() string {
	return fmt.Sprintf(`tests="%d" failures="%d" errors="%d" skipped="%d" time="%.3f"`, n.tests, n.failures, n.errors, n.skipped, n.seconds)
}

func writeSuites(w io.Writer, suites []testSuite) error {
	var total caseCounts
	counts := make([]caseCounts, len(suites))
	for i, suite := range suites {
		for c := range suite.cases {
			counts[i].addCase(c)
			total.addCase(c)
		}
	}
	out := bufio.NewWriterSize(w, 64<<10) // Flush returns the first write error
	fmt.Fprintf(out, "%s<testsuites name=\"evigate\" %s>\n", xml.Header, total)
	for i, suite := range suites {
		name := escape.EncodeXML(suite.name)
		fmt.Fprintf(out, "  <testsuite name=\"%s\" %s>\n", name, counts[i])
		for c := range suite.cases {
			_, _ = out.Write(c.appendXML(out.AvailableBuffer(), name))
		}
		fmt.Fprint(out, "  </testsuite>\n")
	}
	fmt.Fprint(out, "</testsuites>\n")
	return out.Flush()
}

// appendXML appends the testcase element to buffer. className must already be escaped.
func (c testCase) appendXML(buffer []byte, className string) []byte {
	add := func(parts ...string) {
		for _, part := range parts {
			buffer = append(buffer, part...)
		}
	}
	add(`    <testcase classname="`, className, `" name="`, escape.EncodeXML(c.name), `" time="`, strconv.FormatFloat(c.seconds, 'f', 3, 64), `">`)
	if c.element != "" {
		message, lines := c.describe()
		message = escape.EncodeXML(message)
		add("\n      <", c.element)
		if c.element != elementSystemOut {
			add(` message="`, message, `"`)
		}
		if c.errorType != "" {
			add(` type="`, c.errorType, `"`)
		}
		add(">", message) // GitLab shows only the element's text
		for _, line := range lines {
			add("&#xA;", escape.EncodeXML(line))
		}
		add("</", c.element, ">\n    ")
	}
	add("</testcase>\n")
	return buffer
}

// neutralizeAttachments changes [[ATTACHMENT|path]], with which system-out makes Jenkins and GitLab attach a file.
func neutralizeAttachments(text string) string {
	return strings.ReplaceAll(text, "[[ATTACHMENT|", "[[ATTACHMENT |")
}

// normalizeName returns name as a CI system reads it: some trim it, and XML cannot represent U+FFFE or U+FFFF.
func normalizeName(name string) string {
	return strings.TrimSpace(strings.ReplaceAll(strings.ReplaceAll(escape.SanitizeLine(name), "\ufffe", "\ufffd"), "\uffff", "\ufffd"))
}

// nameCounts counts the uses of each case name. CI systems retain one case per name, which could hide a failure.
type nameCounts map[string]int

// makeUnique normalizes name, and appends a number while it is already in use or reserved.
func (counts nameCounts) makeUnique(name string, isReserved func(string) bool) string {
	name = normalizeName(name)
	for {
		counts[name]++
		if counts[name] == 1 && !isReserved(name) {
			return name
		}
		name += fmt.Sprintf(" (%d)", max(counts[name], 2))
	}
}

// listBrokenCases returns one case that names the broken tasks. It never fails: the gates decide that.
func listBrokenCases(broken metric.TaskChanges) iter.Seq[testCase] {
	describe := func() (string, []string) {
		return neutralizeAttachments(content.FormatBrokenTasks(broken, len(broken.First))), nil
	}
	return slices.Values([]testCase{{name: catalog.BrokenTasksID, element: elementSystemOut, describe: describe}})
}

func listGateCases(gates []*gate.Gate) iter.Seq[testCase] {
	var cases []testCase
	names := nameCounts{}
	for _, g := range gates {
		c := testCase{name: names.makeUnique(formatGateName(g), func(string) bool { return false })}
		message, lines := g.Reason, []string(nil)
		if g.Trials != nil {
			for _, trial := range g.Trials.First {
				lines = append(lines, content.FormatTrialReason(trial))
			}
		}
		if g.Next != "" {
			lines = append(lines, "Next: "+g.Next)
		}
		switch {
		case g.Result == gate.Fail:
			c.element, c.errorType = elementFailure, string(g.Result)
		case g.Result == gate.Inconclusive:
			c.element, c.errorType = elementError, string(g.Result)
		case g.NotMeasured:
			c.element = elementSkipped
		default:
			c.element, message, lines = elementSystemOut, neutralizeAttachments(message), nil
		}
		c.describe = func() (string, []string) { return message, lines }
		cases = append(cases, c)
	}
	return slices.Values(cases)
}

// formatGateName includes no measured value, so that a CI system can track the case across runs.
func formatGateName(g *gate.Gate) string {
	name, t := content.FormatStage(g.Stage)+": "+g.Metric, g.Threshold
	if g.Slice.Tag != "" {
		name += fmt.Sprintf("[%s=%s]", g.Slice.Tag, g.Slice.Value)
	}
	for i, isSet := range []bool{t.Min != nil, t.Max != nil, t.MaxDrop != nil, t.MaxRise != nil, t.NoRegression} {
		if isSet {
			name += " " + []string{"min", "max", "max_drop", "max_rise", "no_regression"}[i]
		}
	}
	return name
}

func listTaskCases(variant *content.IndexedVariant) iter.Seq[testCase] {
	isTaskID := func(name string) bool { return variant.Index.FindTask(name) != nil }
	return func(yield func(testCase) bool) {
		names, missingCount := nameCounts{}, variant.Missing
		for i := range variant.Index.Tasks {
			task := &variant.Index.Tasks[i]
			c := newTaskCase(variant, task)
			if normalizeName(c.name) != c.name { // task ids are unique, so only a changed one can collide
				c.name = names.makeUnique(c.name, isTaskID)
			}
			missingCount -= task.Missing
			if !yield(c.applyVerdict(variant.Verdict)) {
				return
			}
		}
		if missingCount > 0 { // the input does not specify the tasks of these trials
			describe := func() (string, []string) {
				return textfmt.Pluralize(missingCount, "planned trial") + " not recorded", nil
			}
			c := testCase{name: names.makeUnique("(not recorded)", isTaskID), element: elementError, errorType: "unavailable", describe: describe}
			yield(c.applyVerdict(variant.Verdict))
		}
	}
}

// applyVerdict converts a failure or an error to a skipped case if the variant's verdict is a pass.
func (c testCase) applyVerdict(verdict gate.Verdict) testCase {
	if describe := c.describe; verdict == gate.Pass && (c.element == elementFailure || c.element == elementError) {
		c.element, c.errorType = elementSkipped, ""
		c.describe = func() (string, []string) {
			message, lines := describe()
			return "allowed by the gate: " + message, lines
		}
	}
	return c
}

func newTaskCase(variant *content.IndexedVariant, task *explore.TaskEntry) testCase {
	c, suffix := testCase{name: task.ID}, ""
	if task.DurationMS.IsFinite() {
		c.seconds = float64(task.DurationMS / 1000)
	}
	switch {
	case task.Severity >= explore.SeverityFailed:
		c.element, c.errorType = elementFailure, "failed"
	case task.Severity == explore.SeverityUnknown || task.Missing > 0:
		c.element, c.errorType = elementError, "unavailable"
	case task.Severity == explore.SeverityWaiting:
		c.element, suffix = elementSkipped, "; the rest wait for a decision"
	default:
		return c
	}
	c.describe = func() (message string, lines []string) {
		for i := task.Start; i < task.End && len(lines) < maxListedTrials; i++ {
			if trial := variant.GetTrial(i); trial.Entry().GetSeverity() != explore.SeverityNone {
				lines = append(lines, trial.FormatName()+": "+problem.FormatReason(trial.FormatStatus(), trial.FindReason()))
			}
		}
		message = fmt.Sprintf("%d of %s verified", task.Passed, textfmt.Pluralize(task.End-task.Start+task.Missing, "trial"))
		if task.Missing > 0 {
			message += fmt.Sprintf(", %d not recorded", task.Missing)
		}
		if flags := variant.GetTrial(variant.Index.FindMostSevere(task)).ListFlags(); len(flags) > 0 {
			message += "; " + flags[0].Singular
		}
		return message + suffix, lines
	}
	return c
}
