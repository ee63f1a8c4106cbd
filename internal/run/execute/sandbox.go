package execute

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/evigate/evigate/internal/capture/httpproxy"
	"github.com/evigate/evigate/internal/problem"
	"github.com/evigate/evigate/internal/proc/sandbox"
	"github.com/evigate/evigate/internal/run/protect"
	"github.com/evigate/evigate/internal/suite"
)

const selfTestTimeout = time.Minute

// confinement is a running sandbox with the policies that it enforces.
type confinement struct {
	*sandbox.Sandbox
	config    sandbox.Config
	allowlist httpproxy.Allowlist // in strict mode

	mu      sync.Mutex
	denials protect.Denials
}

func (l *Local) hasCommandAgent() bool {
	return l.Mode == ModeRun && slices.ContainsFunc(slices.Collect(maps.Values(l.Suite.Variants)), func(v suite.Variant) bool { return v.URL == "" })
}

// needsSandbox reports whether l may start a command that the suite's sandbox applies to.
func (l *Local) needsSandbox() bool {
	if l.Suite.Sandbox.GetMode() == suite.SandboxOff || l.Mode == ModeCoordinate {
		return false
	}
	return l.hasCommandAgent() || slices.ContainsFunc(l.Suite.ListPredicates(), func(p suite.Predicate) bool { return len(p.Command) > 0 })
}

// getTempParent returns the directory in which the executions' temporary directory is created.
func (l *Local) getTempParent() string {
	if l.needsSandbox() {
		return sandbox.GetTempDir()
	}
	return os.TempDir()
}

// hasAnswers reports whether s has expected values or verifier files.
func hasAnswers(s *suite.Suite) bool {
	return s.Verifier != "" || slices.ContainsFunc(s.Tasks.List, func(t suite.Task) bool {
		return t.Expected != nil || t.ExpectedCalls != nil || t.Verifier != ""
	})
}

// prepareSandbox starts the sandbox and makes it l.Launcher. If this machine has none, that is an error
// only in strict mode, or if the suite has answers to hide.
func (l *Local) prepareSandbox(earlierRuns []string) (err error) {
	if !l.needsSandbox() {
		return nil
	}
	c := &confinement{config: sandbox.Config{Strict: l.Suite.Sandbox.Mode == suite.SandboxStrict && l.hasCommandAgent()}}
	c.config.PrivateDir, err = l.getTempDirectory()
	if err != nil {
		return err
	}
	c.config.Agent, c.config.Check, err = l.buildPolicies(earlierRuns)
	if err != nil {
		return problem.PrependPath(err, "sandbox")
	}
	if c.config.Strict {
		c.allowlist = protect.BuildAllowlist(l.Suite)
	}
	ctx, cancel := context.WithTimeout(context.Background(), selfTestTimeout)
	defer cancel()
	c.Sandbox, err = sandbox.New(ctx, c.config)
	switch {
	case err == nil:
		l.sandbox, l.Launcher, l.Profile.IsSandboxed = c, c.Sandbox, true
	case c.config.Strict:
		return problem.PrependPath(problem.New(fmt.Sprintf("this machine cannot enforce strict mode: %v", err),
			"write sandbox: protect, or sandbox: off to run without isolation"), "sandbox")
	case hasAnswers(l.Suite):
		return problem.PrependPath(problem.New(fmt.Sprintf("this machine cannot hide the expected values and verifier files from the agent: %v", err),
			"to run without isolation, add to the suite: sandbox: off"), "sandbox")
	default:
		l.SandboxError = err
	}
	return nil
}

// DescribeSandbox returns the entries of a run line's environment that describe the sandbox.
func (l *Local) DescribeSandbox() map[string]string {
	mechanism := "none"
	if l.sandbox != nil {
		mechanism = string(l.sandbox.Mechanism())
	} else if l.Profile.IsSandboxed {
		mechanism = "worker" // each worker selects its own
	}
	s := l.Suite
	entries := map[string]string{"sandbox": s.Sandbox.GetMode(), "sandbox_mechanism": mechanism}
	if names := slices.DeleteFunc(slices.Clone(s.Order), func(name string) bool { return s.Variants[name].URL == "" }); len(names) > 0 {
		encoded, _ := json.Marshal(names) // strings always encode
		entries["http_variants"] = string(encoded)
	}
	return entries
}

// MergeSandbox returns the environment of a stored run that l resumes, with the weaker of the two sandboxes.
func (l *Local) MergeSandbox(stored map[string]string) map[string]string {
	getStrength := func(entries map[string]string) int {
		if entries["sandbox_mechanism"] == "none" {
			return -1
		}
		return slices.Index([]string{"", suite.SandboxProtect, suite.SandboxStrict}, entries["sandbox"])
	}
	merged := map[string]string{}
	maps.Copy(merged, stored)
	if current := l.DescribeSandbox(); getStrength(current) < getStrength(stored) {
		maps.Copy(merged, current)
	}
	return merged
}
