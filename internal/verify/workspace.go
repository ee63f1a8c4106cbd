package verify

import (
	"fmt"
	"slices"

	"github.com/evigate/evigate/internal/verify/audit"
	"github.com/evigate/evigate/internal/verify/source"
)

// workspaceStateID is the key of the workspace's [audit.State] among the baseline's readings.
const workspaceStateID = "workspace/audit"

// newAuditedWorkspace returns nil if no agent works in a workspace.
func (x *Execution) newAuditedWorkspace() *audit.Workspace {
	if x.trial.Workspace == "" || x.trial.IsIdle {
		return nil
	}
	return &audit.Workspace{
		Directory: x.trial.Workspace, VerifierDirectories: x.trial.VerifierDirectories,
		GradingPaths: func() []string {
			if x.trial.ListGradingPaths == nil {
				return x.compiler.ListCommandInputs()
			}
			return slices.Concat(x.trial.ListGradingPaths(), x.compiler.ListCommandInputs())
		},
	}
}

// readWorkspaceState adds the workspace's links and runner files to the baseline, unless it has none.
func (x *Execution) readWorkspaceState() error {
	workspace := x.newAuditedWorkspace()
	if workspace == nil || x.trial.IsContinued {
		return nil
	}
	state, err := workspace.ReadState()
	if err != nil {
		return fmt.Errorf("cannot list the workspace: %w", err)
	}
	if x.hasWorkspaceState = true; len(state) > 0 {
		x.baseline.Readings[workspaceStateID] = source.StoredReading{Reading: &source.Reading{Files: state}}
	}
	return nil
}

// inspectWorkspace removes the agent's links to grading files, and stores the findings in trial.
func (x *Execution) inspectWorkspace(trial *source.Trial) {
	workspace := x.newAuditedWorkspace()
	if workspace == nil {
		return
	}
	trial.Audit, trial.AuditError = workspace.Inspect(func() audit.State {
		if stored := x.baseline.Readings[workspaceStateID].Reading; stored != nil {
			return stored.Files
		} else if x.hasWorkspaceState {
			return nil
		}
		return workspace.ReadTemplateState(x.trial.TemplateDirectories)
	})
}

// newTestReports returns an empty entry for each of checks that reads the report of an earlier command.
func newTestReports(checks []*check) source.TestReports {
	reports := source.TestReports{}
	for _, c := range checks {
		if c.readsEarlierReport() {
			reports[c.GetEarlierReportPattern()] = nil
		}
	}
	return reports
}

func (c *check) readsEarlierReport() bool {
	return c.Predicate != nil && c.GetEarlierReportPattern() != ""
}
