package verify

import (
	"testing"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/suite"
	"github.com/evigate/evigate/internal/testenv"
)

func TestJUnitRequiresPassedTests(t *testing.T) {
	testenv.RequireProgram(t, "sh")
	const (
		passed  = `<testcase classname="tests.test_a" name="test_one[1]"/>`
		failed  = `<testcase classname="tests.test_a" name="test_two"><failure/></testcase>`
		skipped = `<testcase classname="tests.test_a" name="test_three"><skipped/></testcase>`
		write   = `command: [cp, source.xml, report.xml]`
		fail    = `command: [sh, -c, "cp source.xml report.xml; exit 1"]`
	)
	for _, c := range []struct{ checks, cases, expected string }{
		{write + `, junit: report.xml`, passed, "verified: shows 1 passed"},
		{write + `, junit: "*t.xml"`, passed, "verified"},
		{write + `, junit: report.xml`, "", "failed: shows 0 passed"},
		{write + `, junit: report.xml`, passed + skipped, "failed: test_three was skipped"},
		{write + `, junit: report.xml`, passed + failed, "failed: test_two failed"},
		{write + `, junit: report.xml`, passed + `<testsuite name="b" errors="1"/>`, "failed: suite b failed"},
		{write + `, junit: report.xml`, "<testcase>", "unavailable: not a JUnit XML report"},
		{fail + `, junit: report.xml`, passed, "failed: exit status 1"},
		{fail + `, junit: {file: report.xml, tests: ["tests/test_a.py::test_one"]}`, passed + failed + skipped, "verified"},
		{write + `, junit: {file: report.xml, tests: [test_one, test_three]}`, passed + skipped, "failed: was skipped"},
		{write + `, junit: {file: report.xml, tests: [test_one, one]}`, passed, "failed: one did not run"},
		{`command: [sh, -c, "true"], junit: report.xml`, passed, "unavailable: did not write report.xml"},
		{`command: [sh, -c, "false"], junit: report.xml`, passed, "failed"},
		{`command: [sh, -c, "true"]}, {junit: report.xml`, passed, "unavailable: no earlier command check wrote"},
		{write + `}, {junit: report.xml`, passed, "verified"},
		{write + `}, {command: [sh, -c, "true"]}, {junit: report.xml`, skipped, "failed: was skipped"},
		{write + `, keep_files: true}, {junit: report.xml}, {command: [sh, -c, "test -e report.xml"]`, skipped, "verified"},
	} {
		t.Run(c.checks, func(t *testing.T) {
			trial := newTrial(t.TempDir(), 0)
			record := runTrial(t, compileGrading(t, "checks: [{"+c.checks+"}]"), trial, func(*Execution, *evidence.Record) {
				writeFiles(t, trial.Workspace, fileContents{
					"source.xml": "<testsuites><testsuite>" + c.cases + "</testsuite></testsuites>",
					"report.xml": `<testsuite><testcase name="left by the agent"/></testsuite>`,
				})
			})
			assertCheck(t, record.Checks[len(record.Checks)-1], c.expected)
		})
	}
}

func TestInvalidTestOptionsAreRejected(t *testing.T) {
	for _, check := range []string{
		`{junit: report.xml}`, `{command: [sh], junit: ../report.xml}`, `{command: [sh], junit: {file: a, tests: []}}`,
		`{file: a, junit: report.xml}`, `{file: a, allow_runner_files: [conftest.py]}`,
	} {
		var grading suite.Grading
		requireNoError(t, decodeYAML("checks: ["+check+"]", &grading))
		if _, err := New(&grading, t.TempDir()); err == nil {
			t.Errorf("%s: expected an error", check)
		}
	}
}
