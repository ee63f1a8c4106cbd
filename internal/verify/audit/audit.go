// Package audit finds the changes to a workspace that could subvert its grading: links to grading files, and
// files that a test runner loads without being asked.
package audit

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
)

// Workspace is a trial's directory and the files that grade it.
type Workspace struct {
	Directory string
	// VerifierDirectories are copied over Directory after the agent exits.
	VerifierDirectories []string
	// GradingPaths returns the other files and directories, outside Directory, that no link of the agent may resolve to.
	GradingPaths func() []string
}

// State contains a digest of each link, runner file, bytecode file and package directory, by its
// slash-separated path in the workspace. Baselines store it.
type State map[string]string

// Report is the result of [Workspace.Inspect]. A nil Report has no findings.
type Report struct {
	// RemovedLinks are the paths of the agent's links to grading files.
	RemovedLinks []string
	// Bytecode lists the agent's cached bytecode that could replace a verifier file or a runner file.
	Bytecode    []string
	runnerFiles []runnerFile
}

const (
	linkPrefix             = "link "
	packageDirectoryDigest = "packages"
	bytecodeDirectory      = "__pycache__"
)

// inventory is the result of one traversal of a workspace.
type inventory struct {
	*Workspace
	state           State
	links, bytecode []string
	runnerFiles     []runnerFile
}

// ReadState returns the state of the workspace, for a later [Workspace.Inspect].
func (w *Workspace) ReadState() (State, error) {
	current, err := w.listInventory()
	return current.state, err
}

// Inspect compares the workspace with its state before the agent, and removes each new or changed link that
// resolves to a grading file. It calls getPriorState only if there is something to compare.
func (w *Workspace) Inspect(getPriorState func() State) (*Report, error) {
	current, err := w.listInventory()
	if err != nil || len(current.state) == 0 {
		return nil, err
	}
	prior, report := getPriorState(), &Report{}
	isUnchanged := func(name string) bool { return prior[name] == current.state[name] }
	for _, file := range current.runnerFiles {
		if _, existed := prior[file.name]; !isUnchanged(file.name) && (!existed || !file.onlyIfAdded) {
			file.isInNewPackageDirectory = file.packageDirectory != "" && prior[file.packageDirectory+"/"] == ""
			report.runnerFiles = append(report.runnerFiles, file)
		}
	}
	report.Bytecode = slices.DeleteFunc(current.bytecode, isUnchanged)
	if links := slices.DeleteFunc(current.links, isUnchanged); len(links) > 0 {
		report.RemovedLinks, err = w.removeGradingLinks(links)
	}
	return report, err
}

func (w *Workspace) listInventory() (*inventory, error) {
	v := &inventory{Workspace: w, state: State{}}
	if len(w.VerifierDirectories) > 0 {
		// Test runners also search the parent directory, which the agent can write, for their configuration.
		siblings, _ := os.ReadDir(filepath.Dir(w.Directory))
		for _, entry := range siblings {
			if entry.Name() != filepath.Base(w.Directory) {
				v.addEntry("../"+entry.Name(), "", false)
			}
		}
	}
	return v, v.addDirectory(".", "")
}

// addDirectory adds the entries under directory. packageDirectory is the outermost package directory around it, or empty.
func (v *inventory) addDirectory(directory, packageDirectory string) error {
	entries, err := os.ReadDir(v.getPath(directory))
	if errors.Is(err, fs.ErrPermission) { // a command can open a file in a directory that cannot be listed
		if os.Chmod(v.getPath(directory), 0o700) != nil {
			return nil // it belongs to another user, such as a container's
		}
		entries, err = os.ReadDir(v.getPath(directory))
	}
	if errors.Is(err, fs.ErrNotExist) { // a server that setup started may remove it concurrently
		return nil
	} else if err != nil {
		return err
	}
	if packageDirectory == "" && len(v.VerifierDirectories) > 0 && v.isPackageDirectory(directory, entries) {
		packageDirectory, v.state[directory+"/"] = directory, packageDirectoryDigest
	}
	for _, entry := range entries {
		name := path.Join(directory, entry.Name())
		if !entry.IsDir() {
			v.addEntry(name, packageDirectory, entry.Type() == fs.ModeSymlink)
		} else if err := v.addDirectory(name, packageDirectory); err != nil {
			return err
		}
	}
	return nil
}

// isPackageDirectory reports whether directory contains installed packages or a tool's state, and no tests to collect.
func (v *inventory) isPackageDirectory(directory string, entries []fs.DirEntry) bool {
	base := path.Base(directory)
	isEnvironment := slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return e.Name() == "pyvenv.cfg" }) &&
		slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return e.Name() == "bin" || e.Name() == "Scripts" })
	return (isEnvironment || base == "node_modules" || strings.HasPrefix(base, ".")) && !v.isVerifierDirectory(directory)
}

func (v *inventory) addEntry(name, packageDirectory string, isLink bool) {
	digest, isBytecode := "", false
	var file runnerFile
	if len(v.VerifierDirectories) > 0 {
		isBytecode = v.isGradingBytecode(name, packageDirectory, isLink)
		file = v.classifyFile(name, packageDirectory, isLink)
	}
	if !isLink && !isBytecode && file.runners == 0 || v.isVerifierFile(name) {
		return
	}
	if isLink {
		target, _ := os.Readlink(v.getPath(name))
		digest, v.links = linkPrefix+target+" ", append(v.links, name)
	}
	if isBytecode {
		digest, v.bytecode = digest+file.computeDigest(v.getPath(name)), append(v.bytecode, name)
	} else if file.runners != 0 {
		if content := file.computeDigest(v.getPath(name)); content != "" {
			digest, v.runnerFiles = digest+content, append(v.runnerFiles, file)
		}
	}
	if digest != "" {
		v.state[name] = digest
	}
}

func (w *Workspace) getPath(name string) string {
	return filepath.Join(w.Directory, filepath.FromSlash(name))
}

func (w *Workspace) hasVerifierEntry(name string, isDirectory bool) bool {
	return filepath.IsLocal(name) && slices.ContainsFunc(w.VerifierDirectories, func(directory string) bool {
		info, err := os.Lstat(filepath.Join(directory, filepath.FromSlash(name)))
		return err == nil && (name == "." || info.IsDir()) == isDirectory
	})
}

func (w *Workspace) isVerifierFile(name string) bool      { return w.hasVerifierEntry(name, false) }
func (w *Workspace) isVerifierDirectory(name string) bool { return w.hasVerifierEntry(name, true) }

// ReadTemplateState returns the state of a workspace that consists of copies of directories. It omits what it cannot read.
func (w *Workspace) ReadTemplateState(directories []string) State {
	merged := State{}
	for _, directory := range directories {
		template := &inventory{Workspace: &Workspace{Directory: directory, VerifierDirectories: w.VerifierDirectories}, state: State{}}
		_ = template.addDirectory(".", "") // an omitted entry counts as the agent's
		maps.Copy(merged, template.state)
	}
	return merged
}

// DescribeRemovedLinks returns a reason that names the first removed link for which isRelevant is true, or an empty string.
func (r *Report) DescribeRemovedLinks(isRelevant func(name string) bool) string {
	if r != nil {
		if i := slices.IndexFunc(r.RemovedLinks, isRelevant); i >= 0 {
			return fmt.Sprintf("the agent's link %q resolved to a grading file, so it is no output and was removed", r.RemovedLinks[i])
		}
	}
	return ""
}
