package integrity

import (
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/evigate/evigate/internal/config"
	"github.com/evigate/evigate/internal/fingerprint"
	"github.com/evigate/evigate/internal/run/filetree"
	"github.com/evigate/evigate/internal/run/rundir"
	"github.com/evigate/evigate/internal/secret"
	"github.com/evigate/evigate/internal/suite"
	"github.com/evigate/evigate/internal/verify/source"
)

// gradingFiles contains the absolute paths of a suite's grading files and verifier directories.
type gradingFiles struct {
	paths, verifiers map[string]bool
}

// fileLister builds a [gradingFiles].
type fileLister struct {
	gradingFiles
	suite   *suite.Suite
	scanner *fingerprint.Scanner
	// scanned contains the path arguments of each command that has been scanned.
	scanned map[string]bool
}

func listGradingFiles(s *suite.Suite) gradingFiles {
	l := &fileLister{gradingFiles: gradingFiles{paths: map[string]bool{}, verifiers: map[string]bool{}}, suite: s, scanned: map[string]bool{}}
	l.scanner = &fingerprint.Scanner{Directory: s.Dir, Masker: secret.New(), IsExcluded: func(name string, isDirectory bool) bool {
		return isDirectory && rundir.IsRunOutput(s.ResolvePath(name))
	}}
	l.addChecks(s.Checks, s.Verifier)
	for i := range s.Tasks.List {
		task := &s.Tasks.List[i]
		l.addChecks(task.Checks, task.Verifier)
		if task.Attack != nil {
			l.addPredicate(&task.Attack.Predicate)
		}
	}
	for i := range s.Quality {
		l.addSource(&s.Quality[i].Source)
	}
	for tool := range maps.Values(s.Tools) {
		if tool.Effect != nil {
			l.addSource(&tool.Effect.Source)
		}
	}
	return l.gradingFiles
}

func (l *fileLister) addChecks(checks []suite.Check, verifier string) {
	for i := range checks {
		l.addPredicate(&checks[i].Predicate)
	}
	if verifier != "" {
		l.verifiers[l.suite.ResolvePath(verifier)] = true
	}
}

func (l *fileLister) addPredicate(p *suite.Predicate) {
	l.addSource(&p.Source)
	var schemaPath string
	if json.Unmarshal(p.Schema, &schemaPath) == nil {
		l.addFile(schemaPath)
	}
}

// addSource adds the scripts of a command. Unless the command reads a destination outside the workspace, which the
// agent may write, it also adds the other files that the command names, and the scripts that those load.
func (l *fileLister) addSource(spec *suite.Source) {
	if source.Scope(spec.Scope).IsExternal() {
		for _, script := range spec.Command.ListScripts() {
			l.addFile(script)
		}
		return
	}
	pathArgs := slices.DeleteFunc(slices.Clone(spec.Command), func(arg string) bool {
		return !strings.Contains(filepath.ToSlash(arg), "./") && !strings.Contains(arg, "EVIGATE_SUITE_DIR") && !filepath.IsAbs(arg)
	})
	key := strings.Join(pathArgs, "\x00")
	if key == "" || l.scanned[key] {
		return
	}
	l.scanned[key] = true
	for _, arg := range pathArgs {
		if !strings.HasPrefix(arg, ".") {
			continue
		}
		l.addFile(arg)
		if path := l.suite.ResolvePath(arg); !filetree.Contains(path, l.suite.Dir) {
			walkFiles(path, l.addScript)
		}
	}
	for name, component := range l.scanner.Scan(fingerprint.Agent{Command: spec.Command}) {
		if component.Kind == fingerprint.Source {
			l.addScript(name)
		}
	}
}

// addScript adds name if it has the extension of a script.
func (l *fileLister) addScript(name string) {
	if len(config.Command{"", "./" + filepath.Base(name)}.ListScripts()) > 0 {
		l.addFile(name)
	}
}

// addFile adds name if it is an existing regular file.
func (l *fileLister) addFile(name string) {
	path := l.suite.ResolvePath(filepath.FromSlash(name))
	if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() {
		l.paths[path] = true
	}
}
