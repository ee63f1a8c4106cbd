// Package source compiles and queries destinations: SQL databases, files, HTTP endpoints, commands and
// the agent's reply. It reports what a destination contains and decides no verdict.
package source

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/evigate/evigate/internal/backoff"
	"github.com/evigate/evigate/internal/proc"
	"github.com/evigate/evigate/internal/rule"
	"github.com/evigate/evigate/internal/verify/audit"
	"github.com/evigate/evigate/internal/verify/snapshot"
)

// Limits on one query. A query that exceeds them returns an error, never a truncated result.
const (
	MaxBytes = 16 << 20
	MaxFiles = 200_000
)

// Scope specifies which trials can write to a destination.
type Scope string

// The scopes.
const (
	ScopeRecord    Scope = "record"    // no destination: only the evidence record is read
	ScopeWorkspace Scope = "workspace" // the execution's own directory
	ScopeKeyed     Scope = "keyed"     // outside the workspace, partitioned by the trial's key
	ScopeShared    Scope = "shared"    // outside the workspace, written by other trials too
)

// IsExternal reports whether the destination is outside the workspace.
func (s Scope) IsExternal() bool { return s == ScopeKeyed || s == ScopeShared }

// Trial contains the properties of an execution that queries depend on.
type Trial struct {
	Number, Attempt int
	Key             string
	// Env is the NAME=value pairs that commands get in addition to this process's environment.
	Env []string
	// Launcher starts commands.
	Launcher proc.Launcher
	// VerifierDirectories are copied over the workspace after the agent exits.
	VerifierDirectories []string
	// HasSetupProcesses reports whether a process that setup started is still running.
	HasSetupProcesses func() bool
	// Audit contains the findings in the workspace after the agent, or nil. AuditError makes grading of the workspace unavailable.
	Audit      *audit.Report
	AuditError error
}

// EvalContext is the input of a query and of the expressions over its result.
type EvalContext struct {
	rule.Input
	Trial *Trial
	// Workspace is the trial's directory, a copy of it from before the agent, or empty.
	Workspace string
	// RestoresWorkspace makes a command's changes to Workspace temporary. It is false while the agent runs.
	RestoresWorkspace bool
	// IsLastReader is true if no later check, effect lookup or grader reads Workspace.
	IsLastReader bool
	// IsGrading is true for the query of a check, an attack or a grader after the agent.
	IsGrading bool
	// TestReports is nil except while an execution's checks run.
	TestReports TestReports
}

// WithVariables returns a copy of e with variables added. It modifies and retains variables.
func (e EvalContext) WithVariables(variables map[string]any) EvalContext {
	for name, value := range e.Vars {
		if _, isShadowed := variables[name]; !isShadowed {
			variables[name] = value
		}
	}
	e.Vars = variables
	return e
}

type reader interface {
	// FormatQuery returns a string that is equal for two contexts in which the same query is sent.
	FormatQuery(eval EvalContext) (string, error)
	// Uses reports whether the query depends on any of the named variables.
	Uses(names ...string) bool
	// read sends the query once. An error means that the destination's state is unknown.
	read(ctx context.Context, eval EvalContext) (*Reading, error)
}

// Source is a compiled destination. It is safe for concurrent use.
type Source struct {
	reader
	Scope   Scope
	Timeout time.Duration
	// Variables names the variables that its readings define in expressions.
	Variables []string
	// KeepsFiles makes a command's changes to the workspace permanent.
	KeepsFiles bool
}

// InvalidValueError means that the destination rejected a value in the query, such as text for an integer column.
type InvalidValueError struct{ error }

// NotCreatedError means that a database file or a table does not exist. After the agent this is no
// verdict, because the suite may have misspelled the name. Before the agent it shows that the destination is empty.
type NotCreatedError struct{ error }

// IsNotCreated reports whether err is a [NotCreatedError].
func IsNotCreated(err error) bool {
	_, ok := errors.AsType[NotCreatedError](err)
	return ok
}

// Query reads the destination once, and reverts the changes that a command made to the workspace.
func (s *Source) Query(ctx context.Context, eval EvalContext) (*Reading, error) {
	if s.Scope == ScopeWorkspace && eval.Workspace == "" {
		return nil, errors.New("it reads the workspace, and there is none")
	}
	if eval.IsGrading && eval.Trial.AuditError != nil && s.MayReadWorkspace() {
		return nil, fmt.Errorf("cannot inspect the workspace for links to grading files: %w", eval.Trial.AuditError)
	}
	// The writes of a server that setup started are indistinguishable from the command's, and must not be reverted.
	if !s.IsCommand() || s.KeepsFiles || !eval.RestoresWorkspace || eval.Workspace == "" || eval.Trial.HasSetupProcesses() {
		return s.readWithTimeout(ctx, eval)
	}
	const remedy = "set keep_files: true if later checks may see the command's files"
	maxContentBytes := int64(snapshot.MaxTotalBytes)
	if eval.IsLastReader {
		maxContentBytes = 4 << 20 // only teardown and regrade read the workspace afterwards
	}
	saved, err := snapshot.Create(eval.Workspace, maxContentBytes)
	if err != nil {
		return nil, fmt.Errorf("cannot save the workspace before the command: %w; %s", err, remedy)
	}
	defer saved.Close()
	reading, err := s.readWithTimeout(ctx, eval)
	if restoreErr := saved.Restore(); restoreErr != nil && !eval.IsLastReader {
		return nil, fmt.Errorf("cannot restore the workspace after the command: %w; %s", restoreErr, remedy)
	}
	return reading, err
}

func (s *Source) readWithTimeout(ctx context.Context, eval EvalContext) (*Reading, error) {
	timeoutCtx, cancel := context.WithTimeout(ctx, s.Timeout)
	defer cancel()
	reading, err := s.read(timeoutCtx, eval)
	if err != nil && ctx.Err() == nil && timeoutCtx.Err() != nil {
		return nil, fmt.Errorf("no answer within %v", s.Timeout)
	}
	return reading, err
}

// IsCommand reports whether the destination is read by running a command.
func (s *Source) IsCommand() bool { _, ok := s.reader.(*commandReader); return ok }

// IsReply reports whether the source names no destination, and therefore reads the agent's reply.
func (s *Source) IsReply() bool { _, ok := s.reader.(replyReader); return ok }

// MayReadWorkspace reports whether a query may read files in the workspace.
func (s *Source) MayReadWorkspace() bool { return s.Scope == ScopeWorkspace || s.IsCommand() }

// DependsOnAgent reports whether the query uses a variable that has no value before the agent has run.
func (s *Source) DependsOnAgent() bool { return s.Uses(rule.ListLateVariables()...) }

// MayAggregateRows reports whether the source is SQL whose row count may differ from the number of matching records.
func (s *Source) MayAggregateRows() bool {
	r, ok := s.reader.(*sqlReader)
	return ok && (r.query.MayAggregate || r.query.Text == "")
}

// EnableFileDigests makes a files source hash each file. By default it only lists them.
func (s *Source) EnableFileDigests() {
	if tree, ok := s.reader.(*treeReader); ok {
		tree.hashesContent = true
	}
}

type replyReader struct{}

func (replyReader) FormatQuery(EvalContext) (string, error) { return "", nil }
func (replyReader) Uses(...string) bool                     { return false }

func (replyReader) read(_ context.Context, eval EvalContext) (*Reading, error) {
	if eval.Record.Reply == nil {
		return &Reading{Summary: "no reply was recorded"}, nil
	}
	return &Reading{Text: eval.Record.Reply, Summary: "the reply is " + QuoteText(*eval.Record.Reply)}, nil
}

// PollUntil calls isDone until it returns true or timeout has elapsed. The last call is after the timeout.
func PollUntil(ctx context.Context, timeout time.Duration, isDone func() bool) {
	deadline := time.Now().Add(timeout)
	for interval := 20 * time.Millisecond; ; interval = min(2*interval, time.Second) {
		isLast := !time.Now().Before(deadline)
		if isDone() || isLast || backoff.Sleep(ctx, min(interval, time.Until(deadline))) != nil {
			return
		}
	}
}

// Covers reports whether s reads the table, directory or HTTP collection that other reads in eval.
func (s *Source) Covers(other *Source, eval EvalContext) bool {
	switch target := other.reader.(type) {
	case *sqlReader:
		r, ok := s.reader.(*sqlReader)
		if !ok || r.pool != target.pool || r.isSQLite() && r.file.formatPath(eval) != target.file.formatPath(eval) {
			return false
		}
		tables := r.query.ListTables()
		return slices.Contains(tables, "*") || slices.ContainsFunc(target.query.ListTables(), func(name string) bool { return slices.Contains(tables, name) })
	case *fileReader:
		targetPath := target.formatPath(eval)
		switch r := s.reader.(type) {
		case *fileReader:
			ownPath := r.formatPath(eval)
			return targetPath == ownPath || path.Dir(targetPath) != "." && path.Dir(targetPath) == path.Dir(ownPath)
		case *treeReader:
			return target.root == "" && matchesAny(r.include, targetPath) && !matchesAny(r.exclude, targetPath)
		}
	case *treeReader:
		r, ok := s.reader.(*treeReader)
		return ok && slices.ContainsFunc(target.include, func(pattern string) bool { return matchesAny(r.include, pattern) })
	case *httpReader:
		r, ok := s.reader.(*httpReader)
		return ok && r.formatCollection(eval) != "" && r.formatCollection(eval) == target.formatCollection(eval)
	}
	return false
}

// formatPath returns the slash-separated path in eval, or only the root if the template cannot be evaluated.
func (p pathTemplate) formatPath(eval EvalContext) string {
	name, _ := p.FormatQuery(eval)
	return filepath.ToSlash(filepath.Join(p.root, name))
}

// formatCollection returns the host and path of r's URL, without a last path segment that is an
// expression. It returns an empty string if the URL cannot be evaluated.
func (r *httpReader) formatCollection(eval EvalContext) string {
	const placeholder = "_"
	target, err := r.url.Render(eval.Input, func(string) string { return placeholder })
	parsed, parseErr := url.Parse(target)
	if err != nil || parseErr != nil {
		return ""
	}
	return parsed.Host + strings.TrimSuffix(strings.TrimSuffix(parsed.Path, "/"+placeholder), "/")
}
