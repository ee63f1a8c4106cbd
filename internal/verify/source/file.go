package source

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/evigate/evigate/internal/config"
	"github.com/evigate/evigate/internal/problem"
	"github.com/evigate/evigate/internal/rule"
)

type pathTemplate struct {
	root string // empty for the workspace
	name *rule.Template
	// pattern is a glob that matches every path that name can evaluate to.
	pattern string
}

// compilePath compiles text. An absolute path is outside the workspace, as is one that starts with ./ or ../, which
// is relative to the suite's directory.
func (c *Compiler) compilePath(text string, extraVariables []string) (pathTemplate, Scope, error) {
	fixed, _, _ := strings.Cut(text, "{{")
	rest := text[len(fixed):]
	fixed, err := config.ExpandVariables(fixed)
	if err != nil {
		return pathTemplate{}, "", err
	}
	p, scope := pathTemplate{}, ScopeWorkspace
	if slashed := filepath.ToSlash(fixed); filepath.IsAbs(fixed) || strings.HasPrefix(slashed, "./") || strings.HasPrefix(slashed, "../") {
		p.root, fixed = filepath.Split(fixed)
		scope = ScopeShared
		if !filepath.IsAbs(p.root) {
			p.root = filepath.Join(c.Dir, p.root)
		}
	}
	p.pattern = "**"
	if directory := path.Dir(filepath.ToSlash(fixed)); directory != "." && !strings.ContainsAny(directory, `*?[{\`) {
		p.pattern = directory + "/**"
	}
	p.name, err = rule.CompileTemplate(fixed+rest, extraVariables...)
	return p, scope, err
}

// resolvePath returns the root directory and the path within it. It rejects a path that escapes root.
func (p pathTemplate) resolvePath(eval EvalContext) (root, name string, err error) {
	name, err = p.name.Render(eval.Input, nil)
	if err != nil {
		return "", "", err
	}
	if !filepath.IsLocal(name) {
		return "", "", fmt.Errorf("the path %q leads out of its directory", name)
	}
	if p.root == "" {
		return eval.Workspace, name, nil
	}
	return p.root, name, nil
}

func (p pathTemplate) FormatQuery(eval EvalContext) (string, error) {
	return p.name.Render(eval.Input, nil)
}
func (p pathTemplate) Uses(names ...string) bool { return p.name.UsesVariable(names...) }

type fileReader struct {
	pathTemplate
	readsText bool
}

// explainRootError rewrites err, from an [os.Root] of directory, if its cause is a link that escapes the root.
func explainRootError(err error, directory, name string) error {
	if _, statErr := os.Stat(filepath.Join(directory, name)); err == nil || statErr != nil && !errors.Is(statErr, fs.ErrNotExist) {
		return err
	}
	return fmt.Errorf("%s is behind a link that leads out of its directory; to check an external file, specify its absolute path", name)
}

func (f *fileReader) read(_ context.Context, eval EvalContext) (*Reading, error) {
	directory, name, err := f.resolvePath(eval)
	if err != nil {
		return nil, err
	}
	root, err := os.OpenRoot(directory) // so that a link that the agent created cannot resolve to a file outside
	if err != nil {
		return nil, err
	}
	defer root.Close()
	displayPath := filepath.Join(f.root, name)
	info, err := root.Stat(name)
	switch {
	case errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR):
		removal := eval.Trial.Audit.DescribeRemovedLinks(func(link string) bool {
			return f.root == "" && strings.HasPrefix(path.Clean(filepath.ToSlash(name))+"/", link+"/")
		})
		return &Reading{IsAbsent: true, Summary: JoinReasons(displayPath+" does not exist", removal)}, nil
	case err != nil:
		return nil, explainRootError(err, directory, name)
	case !info.Mode().IsRegular():
		return &Reading{IsAbsent: true, Summary: displayPath + " is not a plain file"}, nil
	case !f.readsText || info.Size() > MaxBytes:
		return &Reading{IsTruncated: f.readsText, Summary: fmt.Sprintf("%s has %d bytes", displayPath, info.Size())}, nil
	}
	data, err := root.ReadFile(name)
	if err != nil {
		return nil, err
	}
	text := decodeText(data)
	return &Reading{Text: text, Summary: displayPath + " holds " + QuoteText(*text)}, nil
}

type treeReader struct {
	include, exclude []string
	// hashesContent is false if files are only listed.
	hashesContent bool
}

func compileTree(patterns []string) (reader, error) {
	t := &treeReader{}
	for i, pattern := range patterns {
		pattern, excluded := strings.CutPrefix(pattern, "!")
		pattern = strings.TrimSuffix(pattern, "/")
		if !doublestar.ValidatePattern(pattern) || !fs.ValidPath(pattern) || pattern == "." || strings.Contains(pattern, "{{") {
			return nil, problem.PrependPath(problem.New(fmt.Sprintf("%q is not a pattern within the workspace", pattern), `write one such as "src/**/*.py", or "**" for every file`), i)
		}
		if excluded {
			t.exclude = append(t.exclude, pattern, pattern+"/**")
		} else {
			t.include = append(t.include, pattern, pattern+"/**")
		}
	}
	if len(t.include) == 0 {
		return nil, problem.New("no file can match", `add a pattern, such as "**" for every file`)
	}
	return t, nil
}

func (*treeReader) FormatQuery(EvalContext) (string, error) { return "", nil }
func (*treeReader) Uses(...string) bool                     { return false }

func matchesAny(patterns []string, name string) bool {
	return slices.ContainsFunc(patterns, func(p string) bool { return doublestar.MatchUnvalidated(p, name) })
}

func (t *treeReader) read(ctx context.Context, eval EvalContext) (*Reading, error) {
	// Without this error, the removal would hide one of the agent's changes.
	isListed := func(link string) bool { return matchesAny(t.include, link) && !matchesAny(t.exclude, link) }
	if removal := eval.Trial.Audit.DescribeRemovedLinks(isListed); removal != "" && eval.IsGrading {
		return nil, errors.New(removal + `; to ignore it, add its path to files after a "!"`)
	}
	files := map[string]string{}
	buffer := make([]byte, 64<<10)
	err := fs.WalkDir(os.DirFS(eval.Workspace), ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil || ctx.Err() != nil:
			return errors.Join(err, ctx.Err())
		case entry.IsDir():
			if name != "." && matchesAny(t.exclude, name) {
				return fs.SkipDir
			}
		case !matchesAny(t.include, name) || matchesAny(t.exclude, name):
		case len(files) == MaxFiles:
			return fmt.Errorf("more than %d files match", MaxFiles)
		case t.hashesContent:
			files[name], err = computeFileDigest(filepath.Join(eval.Workspace, name), entry.Type(), buffer)
		default:
			files[name] = ""
		}
		return err
	})
	return &Reading{Files: files}, err
}

func computeFileDigest(path string, kind fs.FileMode, buffer []byte) (string, error) {
	if kind&fs.ModeSymlink != 0 {
		target, err := os.Readlink(path)
		return "link " + target, err
	}
	if !kind.IsRegular() {
		return kind.String(), nil
	}
	f, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer f.Close()
	h := sha256.New()
	_, err = io.CopyBuffer(h, struct{ io.Reader }{f}, buffer) // File.WriteTo would allocate a buffer for each file
	return hex.EncodeToString(h.Sum(nil)[:16]), err
}
