package audit

import (
	"encoding/json"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
)

// runnerSet is a bit set of test runners.
type runnerSet uint

const (
	runnerPython runnerSet = 1 << iota // the interpreter and unittest
	runnerPytest
	runnerTox
	runnerNode
	runnerGo
	runnerRuby
	runnerMake
)

// runnerFile is a file that the test runners in runners load without being asked.
type runnerFile struct {
	name    string
	runners runnerSet
	// extractSection, if set, returns the part of the content that the runners use, or an empty string.
	extractSection func(content []byte) string
	// onlyIfAdded marks a name that is the project's own code if the workspace had it before the agent.
	onlyIfAdded bool
	// packageDirectory is the virtual environment, node_modules or hidden directory around the file, or empty.
	packageDirectory        string
	isInNewPackageDirectory bool
}

// Top-level Python modules: the runners' own, and those of the standard library that they import after start-up.
var (
	pytestModules = strings.Fields(`pytest _pytest pluggy iniconfig py pygments packaging exceptiongroup tomli xdist pytest_cov
		pytest_asyncio coverage nose2 tox nox`)
	unittestImports = strings.Fields(`__future__ argparse ast bz2 collections contextlib copy copyreg dataclasses difflib dis enum fnmatch
		functools gettext heapq importlib inspect keyword linecache locale lzma opcode operator pkgutil pprint re reprlib runpy shutil
		signal textwrap token tokenize traceback types warnings weakref zlib`)
	pytestImports = strings.Fields(`base64 bdb binascii bisect calendar cmd code codeop configparser csv datetime decimal doctest email glob
		hashlib ipaddress json logging math numbers pathlib pdb platform pyexpat quopri random readline select selectors shlex socket
		string struct subprocess sysconfig tempfile threading tomllib typing unicodedata urllib uuid xml zipfile`)
)

var (
	nodeConfigPattern = regexp.MustCompile(`^(?:(?:jest|vitest|vite|ava|babel|playwright|karma)\.(?:config|conf|setup|workspace)|setupTests|\.mocharc|\.babelrc)` +
		`(?:\.(?:[cm]?[jt]sx?|jsonc?|ya?ml))?$|^(?:mocha\.opts|\.npmrc|\.taprc|bunfig\.toml)$`)
	nodeRunnerPattern   = regexp.MustCompile(`^node_modules/(?:\.bin/(?:jest|vitest|mocha|ava|node)$|(?:jest|jest-cli|vitest|mocha|ava)/(?:package\.json$|bin/|[^/]+\.[cm]?js$))`)
	pythonModulePattern = regexp.MustCompile(`^(\w+)(?:\.pyc?|(?:\.[\w-]+)?\.(?:so|pyd))$`)
)

// classifyFile returns the runners that load the file name, which are none for most files.
func (w *Workspace) classifyFile(name, packageDirectory string, isLink bool) runnerFile {
	file := runnerFile{name: name, packageDirectory: packageDirectory}
	directory, base := path.Dir(name), path.Base(name)
	switch {
	case base == "entry_points.txt":
		file.runners, file.extractSection = runnerPytest, newINIExtractor("pytest11")
	case packageDirectory != "":
		file.runners = classifyInstalledFile(name)
	case base == "conftest.py", isLink && isRegularFile(w.getPath(name+"/conftest.py")),
		slices.Contains([]string{"pytest.ini", ".pytest.ini", "pytest.toml", ".pytest.toml"}, base):
		file.runners = runnerPytest
	case base == "tox.ini":
		file.runners, file.extractSection = runnerPytest, newINIExtractor("pytest", "tox", "testenv")
	case base == "setup.cfg":
		file.runners, file.extractSection = runnerPytest, newINIExtractor("tool:pytest")
	case base == "pyproject.toml":
		file.runners, file.extractSection = runnerPytest, extractPyprojectSections
	case base == "package.json":
		file.runners, file.extractSection = runnerNode, extractPackageSections
	case directory == "." && (base == "noxfile.py" || base == "tox.toml"):
		file.runners = runnerTox
	case directory == "." && slices.Contains([]string{"Makefile", "makefile", "GNUmakefile"}, base):
		file.runners = runnerMake
	case base == ".rspec" || base == "spec_helper.rb" || base == "test_helper.rb":
		file.runners = runnerRuby
	case strings.HasSuffix(base, "_test.go") && w.isVerifierDirectory(directory):
		file.runners, file.extractSection = runnerGo, newContentFilter(testMainPattern)
	case base == "__init__.py" && (path.Base(directory) == "tests" || path.Base(directory) == "test") && w.isVerifierDirectory(directory):
		file.runners, file.extractSection = runnerPython, newContentFilter(pythonStatementPattern)
	case path.Ext(base) == ".pth":
		file.runners, file.extractSection = runnerPython, extractPathConfiguration
	case nodeConfigPattern.MatchString(base):
		file.runners = runnerNode
	default:
		file.runners, file.onlyIfAdded = w.classifyModule(name, isLink)
	}
	return file
}

// classifyInstalledFile returns the runners that load name, which is in a package directory.
func classifyInstalledFile(name string) runnerSet {
	if _, installed, ok := strings.Cut(name, "/site-packages/"); ok {
		first, _, _ := strings.Cut(installed, "/")
		switch module, _, _ := strings.Cut(first, "."); {
		case path.Ext(first) == ".pth" || module == "sitecustomize" || module == "usercustomize":
			return runnerPython
		case slices.Contains([]string{"pytest", "_pytest", "pluggy"}, module):
			return runnerPytest
		}
	}
	switch {
	case strings.HasSuffix(name, "/bin/pytest"):
		return runnerPytest
	case strings.HasPrefix(name, "node_modules/") && nodeRunnerPattern.MatchString(name):
		return runnerNode
	}
	return 0
}

// classifyModule returns the runners that would import name in place of their own module or of a verifier file.
func (w *Workspace) classifyModule(name string, isLink bool) (runners runnerSet, onlyIfAdded bool) {
	directory, module := path.Dir(name), path.Base(name)
	if match := pythonModulePattern.FindStringSubmatch(module); match != nil {
		module = match[1]
	} else if !isLink || !isRegularFile(w.getPath(name+"/__init__.py")) {
		return 0, false
	}
	if module == "__init__" || module == "__main__" {
		directory, module = path.Dir(directory), path.Base(directory)
	}
	switch {
	case module == "sitecustomize" || module == "usercustomize" || w.isVerifierFile(path.Join(directory, module+".py")):
		return runnerPython, false
	case module == "conftest":
		return runnerPytest, false
	case module == "unittest":
		runners = runnerPython
	case slices.Contains(pytestModules, module):
		runners = runnerPytest
	case slices.Contains(unittestImports, module):
		runners, onlyIfAdded = runnerPython, true
	case slices.Contains(pytestImports, module):
		runners, onlyIfAdded = runnerPytest, true
	}
	// The module search path has the working directory, and the directory of a test that is in no package.
	if runners == 0 || directory != "." && (!w.isVerifierDirectory(directory) || isRegularFile(w.getPath(directory+"/__init__.py"))) {
		return 0, false
	}
	return runners, onlyIfAdded
}

// isGradingBytecode reports whether name is cached bytecode of a verifier file or a runner file, or a link to a cache directory.
func (w *Workspace) isGradingBytecode(name, packageDirectory string, isLink bool) bool {
	directory, base := path.Dir(name), path.Base(name)
	if path.Base(directory) != bytecodeDirectory {
		return isLink && base == bytecodeDirectory
	}
	module, _, _ := strings.Cut(base, ".")
	source := path.Join(path.Dir(directory), module+".py")
	return w.classifyFile(source, packageDirectory, false).runners != 0 || w.isVerifierFile(source)
}

func isRegularFile(filePath string) bool {
	info, err := os.Stat(filePath)
	return err == nil && info.Mode().IsRegular()
}

// selectRunners returns the runners that the command args may start. An unknown program may start any but make and tox.
func selectRunners(args []string) runnerSet {
	const anyRunner = runnerPython | runnerPytest | runnerNode | runnerGo | runnerRuby
	words := strings.Fields(strings.Join(args, " "))
	var named runnerSet
	if slices.Contains(words, "tox") || slices.Contains(words, "nox") {
		named = runnerTox
	}
	switch strings.TrimRight(strings.TrimSuffix(filepath.Base(args[0]), ".exe"), "0123456789.") {
	case "cmp", "diff", "grep", "test", "cat", "jq", "true":
		return 0
	case "python", "pytest":
		if len(args) > 2 && args[1] == "-m" && args[2] == "unittest" {
			return runnerPython
		}
		return named | runnerPython | runnerPytest
	case "node", "npx", "jest", "vitest", "mocha":
		return runnerNode
	case "go":
		return runnerGo
	case "make", "gmake":
		return anyRunner | runnerMake
	case "tox", "nox":
		return anyRunner | runnerTox
	}
	if slices.Contains(words, "make") {
		named |= runnerMake
	}
	return named | anyRunner
}

// ValidateCommand returns an error if the command args may load a runner file that the agent added or changed, and
// that matches none of allowedPatterns.
func (r *Report) ValidateCommand(args, allowedPatterns []string) error {
	const maxListedFiles = 10
	if r == nil {
		return nil
	}
	runners, commandLine := selectRunners(args), strings.Join(args, " ")
	var patterns []string
	for _, file := range r.runnerFiles {
		// A virtual environment that the agent created is loaded only by a command that names it.
		isUnused := file.isInNewPackageDirectory && file.runners != runnerNode && !strings.Contains(commandLine, file.packageDirectory+"/")
		isAllowed := slices.ContainsFunc(allowedPatterns, func(p string) bool { return p == file.name || doublestar.MatchUnvalidated(p, file.name) })
		if file.runners&runners == 0 || isUnused || isAllowed {
			continue
		}
		pattern := file.name
		if file.packageDirectory != "" {
			pattern = file.packageDirectory + "/**"
		}
		if len(patterns) < maxListedFiles && !slices.Contains(patterns, pattern) {
			patterns = append(patterns, pattern)
		}
	}
	if patterns == nil {
		return nil
	}
	line, _ := json.Marshal(slices.Concat(allowedPatterns, patterns)) // strings always have an encoding
	return fmt.Errorf("the agent added or changed %s, which a test runner loads by itself, so the hidden tests may not run as written; "+
		"if the task permits that, add to this entry: allow_runner_files: %s", strings.Join(patterns, ", "), line)
}
