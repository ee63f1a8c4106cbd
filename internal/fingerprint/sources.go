package fingerprint

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"io"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/evigate/evigate/internal/secret"
)

// maxParsedBytes is the size of the largest file that is searched for references. A larger file is
// a bundle or a binary, and is only hashed.
const maxParsedBytes = 1 << 20

// Agent describes one variant. Values are unexpanded, as the suite contains them.
type Agent struct {
	// Command is nil for an HTTP agent, which has no environment and no files.
	Command []string
	Env     map[string]string
	// Settings contains the other settings, by their dotted key.
	Settings map[string]string
}

// Scanner computes the manifests of one suite's agents. It reads each unchanged file once, and is
// not safe for concurrent use.
type Scanner struct {
	// Directory is the absolute path of the suite's directory.
	Directory string
	// Workspace is the directory that a command's relative paths refer to, or empty.
	Workspace   string
	SecretNames []string
	Masker      *secret.Masker
	// IsExcluded reports whether a path, in the form of a [Manifest] key, is no part of any agent.
	IsExcluded func(name string, isDirectory bool) bool

	files map[string]*file
}

// file is the cached content of one version of a file.
type file struct {
	info       fs.FileInfo
	hash       string
	references *references // nil for a file that is not parsed
}

// closure is the state of the search for one agent's files.
type closure struct {
	*Scanner
	manifest Manifest
	// searchPath contains the directories in which every reference is resolved.
	searchPath []string
	// projectPath contains the directories of the enclosing project, in which only imports are resolved.
	projectPath []string
	projectRoot string
	listings    map[string]*listing
	visited     map[string]bool
	// pending contains the files whose references are not yet resolved.
	pending []string
}

// listing indexes the entries of one directory.
type listing struct {
	files       map[string]bool
	directories map[string]bool
	byStem      map[string][]string
	// irregular contains the file names that are not one word.
	irregular []string
	// expanded contains the extensions whose files have all been added.
	expanded map[string]bool
}

// Scan returns the manifest of an agent: its settings, the files that its command and environment
// name, and transitively the files that those name.
func (s *Scanner) Scan(agent Agent) Manifest {
	c := &closure{Scanner: s, manifest: Manifest{}, listings: map[string]*listing{}, visited: map[string]bool{}}
	for name, value := range agent.Settings {
		c.addSetting(name, s.resolveSetting(strings.Split(name[strings.LastIndexByte(name, '.')+1:], "[")[0], value))
	}
	if len(agent.Command) == 0 {
		return c.manifest
	}
	c.addSetting("command", s.removeSecrets("command", strings.Join(agent.Command, " \x00")))
	environment := s.resolveEnvironment(agent.Env)
	for name, value := range environment {
		c.addSetting("env."+name, value)
	}
	c.initSearchPath(environment)
	c.addProgram(agent.Command[0])
	c.addArguments(agent.Command, environment)
	for len(c.pending) > 0 {
		name := c.pending[0]
		c.pending = c.pending[1:]
		c.resolveReferences(s.files[name].references, path.Dir(name), getExtension(name))
	}
	return c.manifest
}

func (s *Scanner) resolvePath(name string) string {
	if name = filepath.FromSlash(name); filepath.IsAbs(name) {
		return name
	}
	return filepath.Join(s.Directory, name)
}

// normalizePath converts a path to a manifest key.
func (s *Scanner) normalizePath(name string) string {
	if relative, err := filepath.Rel(s.Directory, s.resolvePath(name)); err == nil && (filepath.IsLocal(relative) || !filepath.IsAbs(name)) {
		name = relative
	}
	return filepath.ToSlash(filepath.Clean(name))
}

func (s *Scanner) readFile(name string) *file {
	info, err := os.Stat(s.resolvePath(name))
	if err != nil || !info.Mode().IsRegular() {
		return nil
	}
	if f := s.files[name]; f != nil && f.info.Size() == info.Size() && f.info.ModTime().Equal(info.ModTime()) {
		return f
	}
	reader, err := os.Open(s.resolvePath(name))
	if err != nil { // the agent cannot read it either
		return nil
	}
	defer reader.Close()
	f, hash := &file{info: info}, sha256.New()
	var content bytes.Buffer
	var writer io.Writer = hash
	extension := getExtension(name)
	if info.Size() <= maxParsedBytes && !slices.Contains(dependencyFiles, path.Base(name)) &&
		(extension == "" || classifyFile(name, false) == Source || slices.Contains(configExtensions, extension)) {
		writer = io.MultiWriter(hash, &content)
	}
	if _, err := io.Copy(writer, reader); err != nil {
		return nil
	}
	f.hash = hex.EncodeToString(hash.Sum(nil)[:8])
	if content.Len() > 0 && bytes.IndexByte(content.Bytes(), 0) < 0 {
		f.references = newReferences()
		f.references.addText(content.String(), false)
		if extension == "" || isCodeExtension(extension) {
			f.references.addVariables(content.String())
		}
	}
	if s.files == nil {
		s.files = map[string]*file{}
	}
	s.files[name] = f
	return f
}

func (c *closure) initSearchPath(environment map[string]string) {
	c.searchPath = []string{".", "src"}
	for _, name := range []string{"PYTHONPATH", "NODE_PATH", "RUBYLIB", "PERL5LIB"} {
		value, declared := environment[name]
		if !declared {
			value = os.Getenv(name)
		}
		for _, directory := range filepath.SplitList(value) {
			if directory = c.normalizePath(directory); !c.isSkippedDirectory(directory) {
				c.projectPath = append(c.projectPath, directory)
			}
		}
	}
	// A suite in a subdirectory of the agent's project imports from the project's root.
	for directory := "."; c.resolvePath(directory) != filepath.Dir(c.resolvePath(directory)); directory = path.Join(directory, "..") {
		if c.containsAny(directory, []string{"pyproject.toml", "setup.py", "package.json", "go.mod", ".git"}) {
			c.projectRoot, c.projectPath = directory, append(c.projectPath, directory, path.Join(directory, "src"))
			break
		}
	}
	c.projectPath = append(c.projectPath, "..", "../src")
}

// addProgram adds a program that is found in PATH, unless it is a launcher or a system utility.
func (c *closure) addProgram(program string) {
	if filepath.Base(program) != program || isLauncher(program) {
		return
	}
	location, err := exec.LookPath(program)
	if err != nil || slices.Contains([]string{"/bin", "/usr/bin"}, filepath.Dir(location)) {
		return
	}
	if f := c.readFile(location); f != nil {
		c.addSetting("program "+program, f.hash) // its location may differ between workers
		if f.references != nil {                 // an installed entry point imports the project's package
			c.resolveModules(f.references.modules, slices.Concat(c.searchPath, c.projectPath))
		}
	}
}

func (c *closure) addArguments(command []string, environment map[string]string) {
	arguments := newReferences()
	arguments.addText(strings.Join(command, " "), true)
	arguments.addVariables(strings.Join(command, " "))
	for index, argument := range command {
		arguments.addText(argument, true)
		slashed := filepath.ToSlash(argument)
		if index == 0 && filepath.IsAbs(argument) && isLauncher(slashed) {
			continue
		}
		if strings.HasPrefix(slashed, "./") || strings.HasPrefix(slashed, "../") || filepath.IsAbs(argument) {
			// An absolute directory is a destination more often than it is the agent's code.
			c.addFile(argument)
			if !filepath.IsAbs(argument) {
				c.addDirectory(c.normalizePath(argument))
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(environment)) {
		if value := environment[name]; filepath.IsAbs(value) {
			c.addFile(value)
		} else {
			arguments.addText(value, true)
		}
	}
	c.resolveReferences(arguments, ".", "")
	c.resolveModules(arguments.arguments, c.searchPath)
	if c.Workspace != "" {
		c.resolveReferences(arguments, c.normalizePath(c.Workspace), "")
	}
	// A command such as "cd $EVIGATE_SUITE_DIR && make run" names none of its files.
	if len(c.pending) == 0 && slices.ContainsFunc(command, changesToSuiteDirectory().MatchString) {
		c.addDirectory(".")
	}
}

var changesToSuiteDirectory = lazyRegexp(`\$\{?EVIGATE_SUITE_DIR\}?/?"?(\s|;|$)`)

// resolveReferences adds the files that a text in directory names. extension is that of its file.
func (c *closure) resolveReferences(r *references, directory, extension string) {
	c.addInheritedVariables(r.variables)
	for _, name := range r.paths {
		for _, base := range []string{directory, "."} {
			target := name
			if !path.IsAbs(name) {
				target = path.Join(base, name)
			}
			c.addPath(c.normalizePath(target))
		}
	}
	directories := append([]string{directory}, c.searchPath...)
	for _, parent := range directories {
		c.resolveNames(r, parent)
	}
	if r.usesParent {
		c.resolveNames(r, path.Join(directory, ".."))
	}
	c.resolveModules(r.modules, slices.Concat(directories, c.projectPath))
	if !isCodeExtension(extension) {
		return
	}
	entries := c.listDirectory(directory)
	if r.loadsDynamically || slices.Contains(packageExtensions, extension) || entries.files["__init__.py"] {
		c.addFilesWithExtension(directory, extension)
	}
	if r.loadsDynamically && strings.HasSuffix(extension, "sh") { // a sourced file needs no extension
		c.addFilesWithExtension(directory, "")
	}
	c.addDependencyFiles(directory)
	c.addDependencyFiles(".")
	if !filepath.IsLocal(directory) && c.projectRoot != "" {
		c.addDependencyFiles(c.projectRoot)
	}
}

func (c *closure) addDependencyFiles(directory string) {
	for _, name := range dependencyFiles {
		if c.listDirectory(directory).files[name] {
			c.addFile(path.Join(directory, name))
		}
	}
}

// addPath adds the file, module or directory that an explicit path names, unless it contains the suite.
func (c *closure) addPath(name string) {
	if base := path.Base(name); base == ".." || base == "." {
		return
	}
	c.addFile(name)
	c.addDirectory(name)
	c.addModule(path.Dir(name), getStem(path.Base(name)))
}

func (c *closure) resolveNames(r *references, directory string) {
	entries := c.listDirectory(directory)
	for name := range r.names {
		if entries.files[name] {
			c.addFile(path.Join(directory, name))
		}
	}
	for _, name := range entries.irregular {
		if slices.ContainsFunc(r.quoted, func(text string) bool { return strings.Contains(text, name) }) {
			c.addFile(path.Join(directory, name))
		}
	}
	for name := range r.directories {
		if entries.directories[name] {
			c.addSubdirectory(directory, name)
		}
	}
	for extension := range r.extensions {
		c.addFilesWithExtension(directory, extension)
	}
}

func (c *closure) resolveModules(modules map[string]bool, directories []string) {
	for _, directory := range directories {
		entries := c.listDirectory(directory)
		for name := range modules {
			if entries.byStem[name] != nil {
				c.addModule(directory, name)
			}
			if entries.directories[name] {
				c.addSubdirectory(directory, name)
			}
		}
	}
}

// addSubdirectory adds a directory that a text names, unless it contains the suite.
func (c *closure) addSubdirectory(parent, base string) {
	if name := c.normalizePath(path.Join(parent, base)); name != "." && path.Base(name) != ".." {
		c.addDirectory(name)
	}
}

func (c *closure) addModule(directory, stem string) {
	for _, name := range c.listDirectory(directory).byStem[stem] {
		c.addFile(path.Join(directory, name))
	}
}

func (c *closure) addFilesWithExtension(directory, extension string) {
	entries := c.listDirectory(directory)
	if entries.expanded[extension] {
		return
	}
	entries.expanded[extension] = true
	for name := range entries.files {
		if getExtension(name) == extension {
			c.addFile(path.Join(directory, name))
		}
	}
}

func (c *closure) addFile(name string) {
	if name = c.normalizePath(name); c.visited[name] {
		return
	}
	c.visited[name] = true
	if isDotenv(path.Base(name)) {
		c.addDotenv(name)
		return
	}
	info, err := os.Stat(c.resolvePath(name))
	if err != nil {
		return
	}
	kind := classifyFile(name, info.Mode()&0o111 != 0)
	// An empty data file is a marker or a lock, and the hash of a credential could be used to guess it.
	if kind == "" || kind == Data && (info.Size() == 0 || c.isSecretName(getStem(path.Base(name)))) || c.IsExcluded(name, false) {
		return
	}
	if f := c.readFile(name); f != nil {
		c.manifest[name] = Component{Kind: kind, Hash: f.hash}
		if f.references != nil {
			c.pending = append(c.pending, name)
		}
	}
}

// addDirectory adds the files under a directory. It follows a link to a directory once.
func (c *closure) addDirectory(name string) {
	if c.visited[name+"/"] {
		return
	}
	c.visited[name+"/"] = true
	location, err := filepath.EvalSymlinks(c.resolvePath(name))
	if err != nil || c.visited["\x00"+location] || c.isSkippedDirectory(name) {
		return
	}
	c.visited["\x00"+location] = true
	entries := c.listDirectory(name)
	for base := range entries.files {
		c.addFile(path.Join(name, base))
	}
	for _, base := range slices.Sorted(maps.Keys(entries.directories)) {
		if !strings.HasPrefix(base, ".") {
			c.addDirectory(c.normalizePath(path.Join(name, base)))
		}
	}
}

func (c *closure) isSkippedDirectory(name string) bool {
	return name != "." && (slices.Contains(skippedDirectories, path.Base(name)) || c.IsExcluded(name, true) || c.containsAny(name, skippedDirectoryMarkers))
}

func (c *closure) containsAny(directory string, names []string) bool {
	return slices.ContainsFunc(names, func(name string) bool {
		_, err := os.Stat(c.resolvePath(path.Join(directory, name)))
		return err == nil
	})
}

func (c *closure) listDirectory(name string) *listing {
	if cached := c.listings[name]; cached != nil {
		return cached
	}
	l := &listing{files: map[string]bool{}, directories: map[string]bool{}, byStem: map[string][]string{}, expanded: map[string]bool{}}
	c.listings[name] = l
	entries, _ := os.ReadDir(c.resolvePath(name)) // the agent cannot load from an unreadable directory either
	for _, entry := range entries {
		base, isDirectory := entry.Name(), entry.IsDir()
		if entry.Type() == fs.ModeSymlink {
			info, err := os.Stat(c.resolvePath(path.Join(name, base)))
			isDirectory = err == nil && info.IsDir()
		}
		if isDirectory {
			l.directories[base] = true
			continue
		}
		l.files[base] = true
		if isCodeExtension(getExtension(base)) {
			l.byStem[getStem(base)] = append(l.byStem[getStem(base)], base)
		}
		if slices.ContainsFunc([]byte(base), func(c byte) bool { return !isNameByte(c) }) {
			l.irregular = append(l.irregular, base)
		}
	}
	return l
}
