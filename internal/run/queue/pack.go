package queue

import (
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/evigate/evigate/internal/problem"
	"github.com/evigate/evigate/internal/run/execute"
	"github.com/evigate/evigate/internal/run/filetree"
	"github.com/evigate/evigate/internal/run/queue/bundle"
	"github.com/evigate/evigate/internal/run/rundir"
	"github.com/evigate/evigate/internal/secret"
	"github.com/evigate/evigate/internal/suite"
	"github.com/evigate/evigate/internal/textfmt"
	"github.com/evigate/evigate/ledger"
)

const (
	ignoreFileRemedy = "in " + filetree.IgnoreFile + ", write /%s to keep the file here or !/%[1]s to send it as it is"
	workspaceNotKept = "its workspace is not kept: "
)

// generatedNames are omitted from a suite bundle without a warning, unless the ignore file includes them.
var generatedNames = []string{rundir.DefaultParent, "__pycache__", ".ds_store"}

// packSuite bundles the directory of s for workers. It returns an error if the bundle would contain a secret.
func packSuite(s *suite.Suite, masker *secret.Masker, logf func(format string, args ...any)) ([]byte, error) {
	rules, err := filetree.LoadIgnoreRules(s.Dir)
	if err != nil {
		return nil, err
	}
	var credentialFiles, externalLinks []string
	placeholder := regexp.MustCompile(`:(\$?\{+ ?[\w.]+ ?\}+|\$\w+|%[sv])@`) // in the position of a URL's password
	packed, err := bundle.Pack(s.Dir, bundle.Filter{
		IsOmitted: func(name string, isDirectory bool) bool {
			switch {
			case isDirectory && filetree.Exists(filepath.Join(s.Dir, name, ledger.FileName+".lock")), rules.IsIgnored(name):
				return true
			case rules.IsExplicitlyIncluded(name):
				return false
			case filetree.IsCredentialFile(name):
				credentialFiles = append(credentialFiles, name)
				return true
			// A nested repository is a fixture. A virtual environment works only where it was created.
			case name == ".git", slices.Contains(generatedNames, strings.ToLower(path.Base(name))), filetree.Exists(filepath.Join(s.Dir, name, "pyvenv.cfg")):
				return true
			case !isDirectory && isExternalLink(s.Dir, name):
				externalLinks = append(externalLinks, name)
			}
			return false
		},
		AcceptContent: func(name string, content []byte) (bool, error) {
			if rules.IsExplicitlyIncluded(name) {
				return true, nil
			}
			return true, rejectSecret(masker, placeholder, string(content), s.Dir, name)
		},
	})
	if errors.Is(err, bundle.ErrTooLarge) {
		return nil, problem.AddLocation(problem.New("the directory cannot be sent to workers: "+err.Error(), "list in "+filetree.IgnoreFile+" what they do not need, and put large files in their image"), s.Dir, 0)
	} else if err != nil {
		return nil, err
	}
	// A trial that lacks one of its files is a different trial, which an agent might pass.
	copied := slices.Concat(execute.ListCopiedDirectories(s))
	for _, name := range credentialFiles {
		if slices.ContainsFunc(copied, func(directory string) bool { return filetree.Contains(s.ResolvePath(directory), s.ResolvePath(name)) }) {
			return nil, problem.AddLocation(problem.New("the file is copied into trials, and its name indicates that it may contain secrets",
				fmt.Sprintf(ignoreFileRemedy, name)), filepath.Join(s.Dir, name), 0)
		}
	}
	if len(externalLinks) > 0 {
		return nil, problem.AddLocation(problem.New("the link's target is outside the suite's directory, and does not exist on a worker",
			fmt.Sprintf("replace the link with a copy; or, "+ignoreFileRemedy, externalLinks[0])), filepath.Join(s.Dir, externalLinks[0]), 0)
	}
	if len(credentialFiles) > 0 {
		logf("Not sent, since workers take secrets from their own environment: %s.", textfmt.JoinFirst(credentialFiles, 5, len(credentialFiles)))
	}
	return packed, nil
}

// isExternalLink reports whether name is a relative link to an existing path outside directory.
func isExternalLink(directory, name string) bool {
	link := filepath.Join(directory, name)
	target, err := os.Readlink(link)
	if err != nil || filepath.IsAbs(target) || filepath.IsLocal(filepath.Join(filepath.Dir(name), target)) {
		return false
	}
	_, err = os.Stat(link)
	return err == nil
}

// rejectSecret returns an error with the line of the first secret in text, the content of the file name.
func rejectSecret(masker *secret.Masker, placeholder *regexp.Regexp, text, directory, name string) error {
	masked := masker.MaskFile(text)
	if masked != text && !masker.ContainsKnownValue(text) {
		text = placeholder.ReplaceAllString(text, "@")
		masked = masker.MaskFile(text)
	}
	if masked == text {
		return nil
	}
	offset := 0
	for offset < min(len(text), len(masked)) && text[offset] == masked[offset] {
		offset++
	}
	return problem.AddLocation(problem.New("this looks like a secret, and would be stored in the queue",
		fmt.Sprintf("take it from the workers' environment, as ${NAME} in a suite; or, "+ignoreFileRemedy, name)),
		filepath.Join(directory, name), 1+strings.Count(text[:offset], "\n"))
}

// packWorkspace bundles directory with its secrets masked. It omits a file that cannot be masked, and
// all of a workspace that is too large, and then returns a warning.
func packWorkspace(directory string, masker *secret.Masker) (packed []byte, warning string, err error) {
	if err := filetree.MaskFiles(directory, masker); err != nil {
		return nil, "", err
	}
	containsSecret := func(name, text string) bool {
		found := masker.ContainsKnownValue(text)
		if found {
			warning = name + " contains a secret, and is left out of its workspace"
		}
		return found
	}
	packed, err = bundle.Pack(directory, bundle.Filter{
		IsOmitted: func(name string, _ bool) bool {
			target, _ := os.Readlink(filepath.Join(directory, name)) // empty unless name is a link
			return containsSecret(name, name) || containsSecret(name, target)
		},
		AcceptContent: func(name string, content []byte) (bool, error) { return !containsSecret(name, string(content)), nil },
	})
	if errors.Is(err, bundle.ErrTooLarge) {
		return nil, workspaceNotKept + err.Error(), nil
	}
	return packed, warning, err
}
