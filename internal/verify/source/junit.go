package source

import (
	"bytes"
	"context"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/evigate/evigate/internal/problem"
	"github.com/evigate/evigate/internal/suite"
)

// TestReports contains the report files that the command checks of one execution wrote, by the pattern of a junit
// check without a command. A command collects the files of each key.
type TestReports map[string][][]byte

// junitReader evaluates the JUnit XML reports that match pattern. As a reader, it uses those of an earlier command.
type junitReader struct {
	pattern string
	tests   []string
}

func compileJUnit(spec *suite.JUnit) (*junitReader, error) {
	switch {
	case !fs.ValidPath(spec.File) || spec.File == "." || !doublestar.ValidatePattern(spec.File) || strings.Contains(spec.File, "{{"):
		return nil, problem.New(fmt.Sprintf("%q is not a path or pattern within the workspace", spec.File), "name the command's report, such as report.xml")
	case spec.Tests != nil && (len(spec.Tests) == 0 || slices.Contains(spec.Tests, "")):
		return nil, problem.PrependPath(problem.New("tests is empty or has an empty name", "list test names, or remove tests to require all"), "tests")
	}
	return &junitReader{pattern: spec.File, tests: spec.Tests}, nil
}

// GetEarlierReportPattern returns the pattern of a junit source without a command, and otherwise an empty string.
func (s *Source) GetEarlierReportPattern() string {
	if r, ok := s.reader.(*junitReader); ok {
		return r.pattern
	}
	return ""
}

func (*junitReader) FormatQuery(EvalContext) (string, error) { return "", nil }
func (*junitReader) Uses(...string) bool                     { return false }

func (r *junitReader) read(_ context.Context, eval EvalContext) (*Reading, error) {
	if len(eval.TestReports[r.pattern]) == 0 {
		return nil, fmt.Errorf("no earlier command check wrote %s; put junit beside the command that writes it", r.pattern)
	}
	reading, _, err := r.evaluateReports(eval.TestReports[r.pattern])
	return reading, err
}

// applyToCommand adds the verdict of the reports that a command wrote to its reading.
func (r *junitReader) applyToCommand(root *os.Root, reading *Reading) error {
	reports, err := readReports(root, r.pattern)
	switch {
	case err != nil:
		return err
	case len(reports) == 0 && reading.IsAbsent:
		return nil
	case len(reports) == 0:
		return fmt.Errorf("%s, and did not write %s; make it write the report there, as pytest does with --junitxml=%[2]s", reading.Summary, r.pattern)
	}
	verdict, hasFailedTest, err := r.evaluateReports(reports)
	if err != nil {
		return err
	}
	// Where tests are named, the failure of another test explains the exit code and is permitted.
	if verdict.IsAbsent || !reading.IsAbsent || hasFailedTest {
		reading.IsAbsent, reading.Summary = verdict.IsAbsent, verdict.Summary
	}
	return nil
}

// removeReports removes the files that match pattern, except those whose content is in retained.
func removeReports(root *os.Root, pattern string, retained [][]byte) error {
	names, _ := doublestar.Glob(root.FS(), pattern) // the pattern is valid
	for _, name := range names {
		if content, err := readReport(root, name); err == nil && slices.ContainsFunc(retained, func(r []byte) bool { return bytes.Equal(r, content) }) {
			continue
		}
		if info, err := root.Lstat(name); err == nil && !info.IsDir() {
			if err := root.Remove(name); err != nil {
				return fmt.Errorf("cannot remove the report that existed before the command: %w", err)
			}
		}
	}
	return nil
}

func readReports(root *os.Root, pattern string) (reports [][]byte, err error) {
	names, _ := doublestar.Glob(root.FS(), pattern, doublestar.WithFilesOnly()) // the pattern is valid
	totalBytes := 0
	for _, name := range names {
		content, err := readReport(root, name)
		if err != nil {
			return nil, err
		}
		if totalBytes += len(content); totalBytes > MaxBytes {
			return nil, fmt.Errorf("the reports %s are over the limit of %d MiB", pattern, MaxBytes>>20)
		}
		reports = append(reports, content)
	}
	return reports, nil
}

func readReport(root *os.Root, name string) ([]byte, error) {
	// A link is refused, because its target may be a file that the agent left.
	if info, err := root.Lstat(name); err != nil || !info.Mode().IsRegular() || info.Size() > MaxBytes {
		return nil, fmt.Errorf("the report %s is not a regular file of at most %d MiB", name, MaxBytes>>20)
	}
	return root.ReadFile(name)
}

const (
	testPassed  = "passed"
	testFailed  = "failed"
	testSkipped = "was skipped"
)

type testCase struct{ id, name, result string }

// junitElement is any element of a report. A testsuite may contain further ones.
type junitElement struct {
	XMLName   xml.Name
	Name      string         `xml:"name,attr"`
	ClassName string         `xml:"classname,attr"`
	Status    string         `xml:"status,attr"`
	Failures  int            `xml:"failures,attr"`
	Errors    int            `xml:"errors,attr"`
	Children  []junitElement `xml:",any"`
}

// appendCases appends the test cases in e. A suite that reports a failure outside its cases adds a failed one.
func (e *junitElement) appendCases(cases []testCase) []testCase {
	hasChild := func(names ...string) bool {
		return slices.ContainsFunc(e.Children, func(child junitElement) bool { return slices.Contains(names, child.XMLName.Local) })
	}
	switch e.XMLName.Local {
	case "testcase":
		c := testCase{id: strings.TrimPrefix(e.ClassName+"."+e.Name, "."), name: e.Name, result: testPassed}
		if hasChild("failure", "error") || slices.Contains([]string{"fail", "failed", "error"}, e.Status) {
			c.result = testFailed
		} else if hasChild("skipped") || slices.Contains([]string{"notrun", "disabled", "skipped"}, e.Status) {
			c.result = testSkipped
		}
		return append(cases, c)
	case "testsuite", "testsuites":
		start := len(cases)
		for i := range e.Children {
			cases = e.Children[i].appendCases(cases)
		}
		if (e.Failures > 0 || e.Errors > 0 || hasChild("failure", "error")) && !slices.ContainsFunc(cases[start:], isFailedCase) {
			cases = append(cases, testCase{id: "suite " + e.Name, result: testFailed})
		}
	}
	return cases
}

func isFailedCase(c testCase) bool { return c.result == testFailed }

// testIDReplacer converts a pytest node id to the form CLASSNAME.NAME.
var testIDReplacer = strings.NewReplacer(".py::", ".", "::", ".", "/", ".")

// listAliases returns the normalized names that select c: its name and id, with and without parameters.
func (c testCase) listAliases() (aliases []string) {
	for _, name := range []string{c.name, c.id} {
		withoutParameters, _, _ := strings.Cut(name, "[")
		aliases = append(aliases, testIDReplacer.Replace(name), testIDReplacer.Replace(withoutParameters))
	}
	return aliases
}

// evaluateReports returns a reading that is absent unless the required tests passed. hasFailedTest covers all tests.
func (r *junitReader) evaluateReports(reports [][]byte) (reading *Reading, hasFailedTest bool, err error) {
	var cases []testCase
	for _, content := range reports {
		var root junitElement
		decoder := xml.NewDecoder(bytes.NewReader(content))
		decoder.CharsetReader = func(_ string, input io.Reader) (io.Reader, error) { return input, nil } // ASCII is valid under any label
		err := decoder.Decode(&root)
		if err == nil && root.XMLName.Local != "testsuite" && root.XMLName.Local != "testsuites" {
			err = errors.New("its root element is " + root.XMLName.Local)
		}
		if err != nil {
			return nil, false, fmt.Errorf("%s is not a JUnit XML report: %w", r.pattern, err)
		}
		cases = root.appendCases(cases)
	}
	isFound := map[string]bool{}
	for _, name := range r.tests {
		isFound[testIDReplacer.Replace(name)] = false
	}
	var failures []any
	passedCount := 0
	for _, c := range cases {
		isRequired := r.tests == nil
		for _, alias := range c.listAliases() {
			if _, isNamed := isFound[alias]; isNamed {
				isFound[alias], isRequired = true, true
			}
		}
		if isRequired && c.result == testPassed {
			passedCount++
		} else if isRequired {
			failures = append(failures, c.id+" "+c.result)
		}
	}
	for _, name := range r.tests {
		if !isFound[testIDReplacer.Replace(name)] {
			failures = append(failures, name+" did not run")
		}
	}
	reading = &Reading{IsAbsent: failures != nil || passedCount == 0, Summary: fmt.Sprintf("%s shows %d passed", r.pattern, passedCount)}
	if failures != nil {
		reading.Summary += ", and " + FormatItems(failures, "other test")
	}
	return reading, slices.ContainsFunc(cases, isFailedCase), nil
}
