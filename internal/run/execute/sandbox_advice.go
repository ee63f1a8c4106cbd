package execute

import (
	"fmt"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/run/filetree"
	"github.com/evigate/evigate/internal/run/protect"
)

// explainDenials adds the setting that allows what the sandbox denied to the reason of an execution that did not pass.
func (e *execution) explainDenials() {
	c, s, outcome := e.local.sandbox, e.local.Suite, e.record.Outcome
	if c == nil || e.Idle || outcome == nil || outcome.State == evidence.Verified {
		return
	}
	diagnoser := protect.Diagnoser{SuiteDirectory: filetree.ResolvePath(s.Dir), PrivateDirectory: c.config.PrivateDir, Policy: c.config.Agent, IsStrict: c.config.Strict}
	denials := diagnoser.FindDenials(e.response.Stderr)
	denials.Merge(protect.Denials{Hosts: e.deniedHosts})
	diagnoser.Policy, diagnoser.IsStrict = c.config.Check, false
	for _, check := range e.record.Checks {
		if check.State != evidence.Verified {
			denials.Merge(diagnoser.FindDenials(check.Reason))
		}
	}
	subject := denials.FormatSubject()
	if subject == "" {
		return
	}
	outcome.Reason = fmt.Sprintf("%s; the sandbox denied %s, which this setting allows: %s", e.record.GetFailureReason(), subject, denials.FormatSetting(s.Sandbox))
	c.mu.Lock()
	defer c.mu.Unlock()
	c.denials.Merge(denials)
}

// FormatSandboxAdvice describes what the sandbox denied in the trials that did not pass. It is empty if nothing.
func (l *Local) FormatSandboxAdvice() string {
	c := l.sandbox
	if c == nil {
		return ""
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	subject := c.denials.FormatSubject()
	if subject == "" {
		return ""
	}
	return fmt.Sprintf("The sandbox denied %s in trials that did not pass. If that access is intended and reveals no answer, set in the suite:\n  %s",
		subject, c.denials.FormatSetting(l.Suite.Sandbox))
}
