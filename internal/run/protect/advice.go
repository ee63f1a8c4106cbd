package protect

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"unicode"

	"github.com/evigate/evigate/internal/proc/sandbox"
	"github.com/evigate/evigate/internal/run/filetree"
	"github.com/evigate/evigate/internal/suite"
)

// Limits on the diagnosis of one command's output, and on the entries of each list of [Denials].
const (
	maxDiagnosedBytes = 8 << 10
	maxDenials        = 5
)

// Denials lists what the sandbox refused, in the form of a suite's allow_read, allow_write and allow_hosts.
type Denials struct{ Reads, Writes, Hosts []string }

// Merge adds the entries of other.
func (d *Denials) Merge(other Denials) {
	mergeList := func(a, b []string) []string {
		merged := sortUnique(slices.Concat(a, b))
		return merged[:min(len(merged), maxDenials)]
	}
	d.Reads, d.Writes, d.Hosts = mergeList(d.Reads, other.Reads), mergeList(d.Writes, other.Writes), mergeList(d.Hosts, other.Hosts)
}

// FormatSubject lists the denied paths and hosts. It is empty if there are none.
func (d *Denials) FormatSubject() string {
	return strings.Join(slices.Concat(d.Reads, d.Writes, d.Hosts), ", ")
}

// FormatSetting returns one line of YAML: the setting current with the denied entries added.
func (d *Denials) FormatSetting(current suite.Sandbox) string {
	var members []string
	if current.Mode == suite.SandboxStrict {
		members = append(members, "mode: "+current.Mode)
	}
	addList := func(key string, values []string) {
		for i, value := range values {
			values[i] = strconv.Quote(value)
		}
		if len(values) > 0 {
			members = append(members, key+": ["+strings.Join(values, ", ")+"]")
		}
	}
	addList("allow_read", slices.Concat(current.AllowRead, d.Reads))
	addList("allow_write", slices.Concat(current.AllowWrite, d.Writes))
	addList("allow_hosts", slices.Concat(current.AllowHosts, d.Hosts))
	return "sandbox: {" + strings.Join(members, ", ") + "}"
}

// Diagnoser finds the paths that a sandbox denied in a command's error output. The result is only advice.
type Diagnoser struct {
	SuiteDirectory, PrivateDirectory string
	Policy                           sandbox.Policy
	IsStrict                         bool
}

// FindDenials returns the protected paths that output names.
func (d *Diagnoser) FindDenials(output string) (denials Denials) {
	for line := range strings.Lines(output[max(0, len(output)-maxDiagnosedBytes):]) {
		isReadOnlyError := strings.Contains(strings.ToLower(line), syscall.EROFS.Error())
		isPermissionError := strings.Contains(strings.ToLower(line), syscall.EACCES.Error())
		for _, word := range strings.FieldsFunc(line, func(r rune) bool { return unicode.IsSpace(r) || strings.ContainsRune("'\"`‘’:,;()[]", r) }) {
			path := filepath.Clean(word)
			if !filepath.IsAbs(path) { // the command may have changed to the suite's directory
				if path = filepath.Join(d.SuiteDirectory, word); !isPermissionError || !filetree.Exists(path) {
					continue
				}
			}
			denials.Merge(d.classifyPath(filetree.ResolvePath(path), isReadOnlyError, isPermissionError))
		}
	}
	return denials
}

func (d *Diagnoser) classifyPath(path string, isReadOnlyError, isPermissionError bool) Denials {
	hidden, readOnly, writable := findDeepest(d.Policy.Hidden, path), findDeepest(d.Policy.ReadOnly, path), findDeepest(d.Policy.Writable, path)
	switch {
	case filetree.Contains(d.PrivateDirectory, path), writable != "" && len(writable) >= max(len(hidden), len(readOnly)):
	case len(hidden) > len(readOnly) && isReadOnlyError:
		return Denials{Writes: []string{d.formatPath(hidden)}}
	case len(hidden) > len(readOnly) && filetree.Exists(path):
		return Denials{Reads: []string{d.formatPath(path)}}
	case readOnly != "" && (isReadOnlyError || isPermissionError) && !isScriptName(path):
		return Denials{Writes: []string{d.formatPath(readOnly)}}
	case d.IsStrict && isReadOnlyError && !isScriptName(path):
		for !filetree.Exists(path) { // only an existing path can be made writable
			path = filepath.Dir(path)
		}
		return Denials{Writes: []string{d.formatPath(path)}}
	}
	return Denials{}
}

// findDeepest returns the longest of directories that contains path, or "".
func findDeepest(directories []string, path string) (deepest string) {
	for _, directory := range directories {
		if len(directory) > len(deepest) && strings.HasPrefix(path, directory) && filetree.Contains(directory, path) {
			deepest = directory
		}
	}
	return deepest
}

// formatPath returns path relative to the suite's directory or the home directory, if it is in one.
func (d *Diagnoser) formatPath(path string) string {
	home, _ := os.UserHomeDir() // it is empty after an error
	for _, base := range [][2]string{{d.SuiteDirectory, "."}, {home, "~"}} {
		if base[0] != "" && base[0] != "/" && filetree.Contains(base[0], path) {
			return base[1] + filepath.ToSlash(strings.TrimPrefix(path, filepath.Clean(base[0])))
		}
	}
	return path
}
