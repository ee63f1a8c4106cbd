package source

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/evigate/evigate/internal/proc"
)

// The reports follow each runtime's format, so that the test needs none of these runtimes.
func TestClassifyReportsOfOtherRuntimes(t *testing.T) {
	workspace := t.TempDir()
	requireNoError(t, os.WriteFile(filepath.Join(workspace, "app.rb"), nil, 0o600))
	requireNoError(t, os.WriteFile(filepath.Join(workspace, "main.go"), nil, 0o600))
	classifier := exitClassifier{crashPatterns: getCrashPatterns(), trial: &Trial{}, workspace: workspace, suiteDirectory: t.TempDir()}
	for stderr, expected := range map[string]exitCause{
		"/s/check.rb:1:in `<main>': undefined local variable or method `x' for main:Object (NameError)\n":        causeScript,
		"/s/check.rb:1:in 'Kernel#require': cannot load such file -- nokogiri (LoadError)\n":                     causeScript,
		"/s/check.rb:1:in `read': No such file or directory @ rb_sysopen - out.json (Errno::ENOENT)\n":           causeAgent,
		"app.rb:2:in `/': divided by 0 (ZeroDivisionError)\n\tfrom /s/check.rb:1:in `<main>'\n":                  causeAgent,
		"/s/check.rb:3:in `assert': Expected false to be truthy. (Minitest::Assertion)\n":                        causeAgent,
		"panic: assignment to entry in nil map\n\ngoroutine 1 [running]:\n\t/s/check.go:5 +0x1\nexit status 2\n": causeScript,
		"# command-line-arguments\n../s/check.go:4:2: undefined: x\n":                                            causeScript,
		"# command-line-arguments\n./main.go:4:2: undefined: x\n":                                                causeAgent,
		"wrong amount\nexit status 1\n": causeUnreported,
		"Exception in thread \"main\" java.lang.NullPointerException\n\tat Check.main(Check.java:3)\n": causeScript,
		"Exception in thread \"main\" java.lang.AssertionError: 1\n\tat Check.main(Check.java:3)\n":    causeAgent,
		"notes.txt:3: line is too long (found 90 characters)\n":                                        causeUnreported,
		"notes.txt:3: line is too long (LineLength)\n":                                                 causeUnreported,
	} {
		if cause, _ := classifier.classifyExit("runtime", &proc.Result{ExitStatus: proc.ExitStatus{ExitCode: 1}, Stderr: []byte(stderr)}); cause != expected {
			t.Errorf("%q: got cause %d, expected %d", stderr, cause, expected)
		}
	}
}
