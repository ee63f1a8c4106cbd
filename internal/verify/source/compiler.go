package source

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"hash"
	"maps"
	"net/http"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/evigate/evigate/internal/problem"
	"github.com/evigate/evigate/internal/rule"
	"github.com/evigate/evigate/internal/suite"
	"github.com/evigate/evigate/internal/verify/source/database"
)

const (
	defaultQueryTimeout   = 30 * time.Second
	defaultCommandTimeout = 10 * time.Minute
)

// Compiler compiles the sources of one suite and owns their connections. Nothing connects before the first query.
type Compiler struct {
	// Dir is the absolute path of the suite's directory.
	Dir    string
	pools  database.Pools
	client *http.Client
	scopes map[Scope]bool
	// version hashes the spec being compiled and the files that it names.
	version hash.Hash
	// commandInputs is the set of paths in the suite's directory that commands name as arguments.
	commandInputs map[string]bool
}

// NewCompiler returns a compiler for the suite in dir.
func NewCompiler(dir string) *Compiler {
	return &Compiler{Dir: dir, pools: database.Pools{}, scopes: map[Scope]bool{}, version: sha256.New(), commandInputs: map[string]bool{}}
}

// CompileVersioned calls compile and returns a hash of spec and of every file that compile read.
func (c *Compiler) CompileVersioned(spec any, compile func() error) (string, error) {
	c.version.Reset()
	if err := json.NewEncoder(c.version).Encode(spec); err != nil {
		return "", err
	}
	err := compile()
	return hex.EncodeToString(c.version.Sum(nil)[:6]), err
}

// ReadFile reads a file that a spec names, and adds its content to the version of that spec.
func (c *Compiler) ReadFile(path string) ([]byte, error) {
	data, err := os.ReadFile(path)
	c.version.Write(data)
	return data, err
}

// ComputeDigest returns a short hash of the JSON encoding of parts. Stored records contain such digests.
func ComputeDigest(parts ...any) string {
	sum := sha256.Sum256([]byte(rule.FormatJSON(parts)))
	return hex.EncodeToString(sum[:8])
}

// ListCommandInputs returns the files and directories outside the workspace that the compiled commands name as arguments.
func (c *Compiler) ListCommandInputs() []string { return slices.Collect(maps.Keys(c.commandInputs)) }

// HasScope reports whether any compiled source has scope.
func (c *Compiler) HasScope(scope Scope) bool { return c.scopes[scope] }

// Close closes the connections of all compiled sources.
func (c *Compiler) Close() error {
	if c.client != nil {
		c.client.CloseIdleConnections()
	}
	return c.pools.Close()
}

// Compile compiles spec. A spec without a destination reads the reply. The query's expressions may
// use extraVariables, and readsText specifies whether a file's content is needed.
func (c *Compiler) Compile(spec *suite.Source, readsText bool, extraVariables ...string) (*Source, error) {
	s := &Source{
		reader: replyReader{}, Scope: ScopeRecord, Timeout: spec.Timeout.GetOrDefault(defaultQueryTimeout),
		Variables: []string{"text", "json"}, KeepsFiles: spec.KeepFiles,
	}
	var kinds []string
	var err error
	if spec.SQL != nil {
		kinds, s.Variables = append(kinds, "sql"), []string{"rows"}
		s.reader, s.Scope, err = c.compileSQL(spec.SQL, extraVariables)
	}
	if spec.File != "" {
		file := &fileReader{readsText: readsText}
		kinds, s.reader = append(kinds, "file"), file
		file.pathTemplate, s.Scope, err = c.compilePath(spec.File, extraVariables)
	}
	if spec.Files != nil {
		kinds, s.Variables, s.Scope = append(kinds, "files"), []string{"files"}, ScopeWorkspace
		s.reader, err = compileTree(spec.Files)
	}
	if spec.HTTP != nil {
		kinds, s.Variables, s.Scope = append(kinds, "http"), []string{"status", "headers", "text", "json"}, ScopeShared
		s.reader, err = c.compileHTTP(spec.HTTP, extraVariables)
	}
	if spec.Command != nil {
		kinds, s.Scope, s.Timeout = append(kinds, "command"), ScopeWorkspace, spec.Timeout.GetOrDefault(defaultCommandTimeout)
		s.reader, err = c.compileCommand(spec, extraVariables)
	} else if spec.JUnit != nil {
		kinds, s.Variables, s.Scope = append(kinds, "junit"), nil, ScopeWorkspace
	}
	switch {
	case len(kinds) > 1:
		return nil, problem.New("the entry has several destinations: "+strings.Join(kinds, " and "), "write one entry for each")
	case err != nil:
		return nil, problem.PrependPath(err, kinds[0])
	case spec.FailCodes != nil && (spec.Command == nil || len(spec.FailCodes) == 0 || slices.Contains(spec.FailCodes, 0)):
		return nil, problem.PrependPath(problem.New(fmt.Sprintf("invalid fail_codes %v", spec.FailCodes), "list exit codes other than 0, beside a command"), "fail_codes")
	case spec.KeepFiles && spec.Command == nil:
		return nil, problem.PrependPath(problem.New("keep_files needs a command, since no other destination writes files", "remove keep_files"), "keep_files")
	}
	if err := s.applyTestOptions(spec); err != nil {
		return nil, err
	}
	if s.Scope == ScopeShared && s.Uses("key") {
		s.Scope = ScopeKeyed
	}
	err = s.applyDeclaredScope(Scope(spec.Scope))
	c.scopes[s.Scope] = true
	return s, problem.PrependPath(err, "scope")
}

// applyTestOptions compiles the junit and allow_runner_files of spec.
func (s *Source) applyTestOptions(spec *suite.Source) error {
	if spec.AllowRunnerFiles != nil && spec.Command == nil {
		return problem.PrependPath(problem.New("allow_runner_files needs a command", "move it to the entry that runs the tests"), "allow_runner_files")
	}
	if spec.JUnit == nil {
		return nil
	}
	junit, err := compileJUnit(spec.JUnit)
	if command, ok := s.reader.(*commandReader); ok {
		command.junit = junit
	} else {
		s.reader = junit
	}
	return problem.PrependPath(err, "junit")
}

// applyDeclaredScope overrides the inferred scope. Only a command, whose destination cannot be
// inferred, may declare any scope.
func (s *Source) applyDeclaredScope(declared Scope) error {
	names := []string{"workspace", "keyed", "shared", "record"}
	switch {
	case declared == "" || declared == s.Scope:
	case !slices.Contains(names, string(declared)):
		return problem.New(fmt.Sprintf("scope %q is unknown", declared), problem.SuggestName(string(declared), names))
	case s.IsCommand() || declared.IsExternal() && s.Scope.IsExternal():
		s.Scope = declared
	default:
		return problem.New(fmt.Sprintf("this destination's scope is %s, and cannot be %s", s.Scope, declared), "remove scope")
	}
	return nil
}
