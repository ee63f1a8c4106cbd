//go:build unix

package execute

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/proc"
	"github.com/evigate/evigate/internal/run/filetree"
	"github.com/evigate/evigate/internal/run/rundir"
	"github.com/evigate/evigate/internal/suite"
)

var testID = rundir.ExecutionID{Run: "run", TrialID: rundir.TrialID{Variant: "a", Task: "t"}}

func writeFile(t *testing.T, path, text string) {
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(text), 0o600)); err != nil {
		t.Fatal(err)
	}
}

// prepareSuite prepares a suite with the task t, whose variant a runs script.
func prepareSuite(t *testing.T, script, settings string) *Local {
	directory := t.TempDir()
	writeFile(t, filepath.Join(directory, "agent.sh"), script)
	writeFile(t, filepath.Join(directory, suite.FileName), "tasks: [{id: t}]\nvariants: {a: {command: [sh, ./agent.sh]}}\n"+settings)
	s, err := suite.Load(directory)
	if err != nil {
		t.Fatal(err)
	}
	local, err := Prepare(s, t.TempDir(), ModeRun)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(local.Close)
	return local
}

// recordingLauncher stores each command that it starts.
type recordingLauncher struct{ commands []proc.Command }

func (l *recordingLauncher) Start(command *proc.Command, stdio proc.Stdio) (proc.Process, error) {
	l.commands = append(l.commands, *command)
	return proc.Direct{}.Start(command, stdio)
}

func TestLauncherStartsEveryCommandWithItsPathsAndEndpoints(t *testing.T) {
	local := prepareSuite(t, `touch done; echo '{}' >> "$EVIGATE_EVENTS"; echo '{}' >> "$EVIGATE_EVENTS"`,
		"setup: [[sh, -c, ':']]\nteardown: [[sh, -c, ':']]\nchecks: [{command: [test, -f, done]}]\nmcp: {shop: {command: [cat]}}\n")
	launcher := &recordingLauncher{}
	local.Launcher = launcher
	result, err := local.Execute(t.Context(), Assignment{ExecutionID: testID})
	if err != nil || result.Record.State() != evidence.Verified || result.Record.Claim != evidence.Done {
		t.Fatalf("got %+v, %v", result, err)
	}
	var roles []proc.Role
	for _, command := range launcher.commands {
		roles = append(roles, command.Role)
		if len(command.Paths) != 1 || !filetree.Contains(command.Paths[0], result.Workspace) {
			t.Fatalf("Paths of %v = %v, expected a parent of the workspace", command.Args, command.Paths)
		}
	}
	if expected := []proc.Role{proc.RoleTrusted, proc.RoleAgent, proc.RoleCheck, proc.RoleTrusted}; !slices.Equal(roles, expected) {
		t.Fatalf("roles = %v, expected %v", roles, expected)
	}
	agent, env := launcher.commands[1], map[string]string{}
	for _, pair := range agent.Env {
		name, value, _ := strings.Cut(pair, "=")
		env[name] = value
	}
	for _, name := range []string{"EVIGATE_EVENTS", "EVIGATE_MCP_CONFIG"} {
		if !filetree.Contains(agent.Paths[0], env[name]) || !filetree.Exists(env[name]) {
			t.Errorf("%s = %q is not a file in %s", name, env[name], agent.Paths[0])
		}
	}
	for _, name := range []string{"OTEL_EXPORTER_OTLP_ENDPOINT", "EVIGATE_MCP_SHOP"} {
		if !slices.ContainsFunc(agent.Endpoints, func(address string) bool { return strings.HasPrefix(env[name], "http://"+address+"/") }) {
			t.Errorf("%s = %q is not at one of %v", name, env[name], agent.Endpoints)
		}
	}
	if paths, _ := local.getPaths(testID); filetree.Contains(agent.Paths[0], paths.statePrefix+baselineSuffix) {
		t.Error("the agent may write the baseline file")
	}
	result.Release()
	if remaining, _ := filepath.Glob(filepath.Join(local.tempDirectory, "*", "*")); len(remaining) > 0 {
		t.Errorf("Release left %v", remaining)
	}
}

func TestRerunStateRequiresPositiveEvidence(t *testing.T) {
	for events, expected := range map[string]evidence.Rerun{
		``: evidence.RerunUnsafe, `{}`: evidence.RerunSafe, `{"tool_call": {"name": "pay"}}`: evidence.RerunUnsafe, `not JSON`: evidence.RerunUnsafe,
	} {
		local := prepareSuite(t, `echo '`+events+`' >> "$EVIGATE_EVENTS"; exit 75`, "checks: [{file: done}]\n")
		result, err := local.Execute(t.Context(), Assignment{ExecutionID: testID})
		if err != nil || result.Record.Status != evidence.InfraError || result.Record.Rerun != expected {
			t.Errorf("events %q: expected rerun %s, got %+v, %v", events, expected, result.Record, err)
		}
	}
}

func TestRecoveryReadsCurrentAndFirstReleaseLayouts(t *testing.T) {
	local := prepareSuite(t, "", "checks: [{file: done}]\n")
	for _, isFirstRelease := range []bool{false, true} {
		tempDirectory := t.TempDir()
		paths := newExecutionPaths(tempDirectory, testID)
		if isFirstRelease {
			paths.workspace, paths.eventsFile = paths.statePrefix, paths.statePrefix+".events"
		}
		writeFile(t, filepath.Join(paths.workspace, "partial"), "")
		writeFile(t, paths.eventsFile, `{"tool_call": {"name": "pay"}, "cost": 2}`+"\n")
		e, err := local.newExecution(Assignment{ExecutionID: testID, StartLine: local.NewRecord(testID).BuildStartLine()})
		if err != nil {
			t.Fatal(err)
		}
		result := e.recoverFromFiles(t.Context(), tempDirectory)
		if r := result.Record; result.Workspace != paths.workspace || !IsInterrupted(r) || !IsRerunUnsafe(r) || len(r.ToolCalls) != 1 || r.Cost.USD != 2 {
			t.Errorf("first release %v: got workspace %s and %+v", isFirstRelease, result.Workspace, r)
		}
	}
}
