// Package config decodes YAML settings files strictly: an unknown key, a duplicate key or
// a value of the wrong type is an error with its line and column.
//
// Fields are named by their yaml tags, and ",inline" is supported. A field of type any or
// json.RawMessage accepts any value, converted to the equivalent JSON. A type with
// a short form implements yaml.Unmarshaler and calls [DecodeNode] for the long form.
package config

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"go.yaml.in/yaml/v4"

	"github.com/evigate/evigate/internal/problem"
)

// Limits on a settings file.
const (
	MaxBytes = 16 << 20
	MaxDepth = 200
	// MaxValues bounds memory, since the parser can allocate over a kilobyte per value.
	MaxValues = 1_000_000
	// maxAliasBytes bounds the size of alias expansions. Each value counts as at least 16 bytes.
	maxAliasBytes = 64 << 20
)

// File is a parsed settings file.
type File struct {
	Name string
	root *yaml.Node
}

// Load reads the file at path into v, which must be a pointer.
func Load(path string, v any) (*File, error) {
	r, err := os.Open(path)
	if err != nil {
		return nil, newReadError(path, err)
	}
	defer r.Close()
	return Read(r, path, v)
}

// Read is [Load] for r. name is the location in errors. Empty input is an empty mapping.
func Read(r io.Reader, name string, v any) (*File, error) {
	data, err := io.ReadAll(io.LimitReader(r, MaxBytes+1))
	if err != nil {
		return nil, newReadError(name, err)
	}
	root, err := parseDocument(data)
	if err != nil {
		return nil, problem.AddLocation(err, name, 0)
	}
	f := &File{Name: name, root: root}
	return f, f.LocateError(DecodeNode(root, v))
}

func newReadError(path string, err error) error {
	if e, ok := errors.AsType[*fs.PathError](err); ok {
		err = e.Err
	}
	return &problem.Error{File: path, Cause: err.Error(), Remedy: "specify the path of a YAML file"}
}

// HasPath reports whether the file has a value at path.
func (f *File) HasPath(path ...any) bool {
	_, value := findNode(f.root, path)
	return value != nil
}

// ListKeys returns the keys of the mapping at path, in source order.
func (f *File) ListKeys(path ...any) []string {
	var keys []string
	if _, n := findNode(f.root, path); n != nil {
		members, _ := ListMembers(n) // a value that is not a mapping has no keys
		for _, m := range members {
			keys = append(keys, m.Key.Value)
		}
	}
	return keys
}

// GetJSON returns the value at path as JSON with sorted keys, independent of formatting and comments. It returns
// nil if there is no such value.
func (f *File) GetJSON(path ...any) []byte {
	_, n := findNode(f.root, path)
	if n == nil {
		return nil
	}
	data, err := encodeJSON(n)
	if err != nil {
		return nil
	}
	return data
}

// LocateError adds the file name to err, and the position of the longest existing prefix of its
// [problem.Error.Path]. A nil error, and one that already has a file, are returned unchanged.
func (f *File) LocateError(err error) error {
	if err == nil {
		return nil
	}
	e := problem.ConvertError(err)
	if e.File != "" {
		return e
	}
	e.File = f.Name
	if position, _ := findNode(f.root, e.Path); e.Line == 0 && position != nil {
		e.Line, e.Column = position.Line, position.Column
	}
	return e
}

// findNode follows path from n. It returns the last key or item that exists, and the value if the entire path
// does.
func findNode(n *yaml.Node, path []any) (position, value *yaml.Node) {
	for _, step := range path {
		n = resolveAlias(n)
		var next *yaml.Node
		if i, ok := step.(int); ok && n.Kind == yaml.SequenceNode && i >= 0 && i < len(n.Content) {
			position, next = n.Content[i], n.Content[i]
		} else if n.Kind == yaml.MappingNode {
			members, _ := ListMembers(n)
			for _, m := range members {
				if m.Key.Value == fmt.Sprint(step) {
					position, next = m.Key, m.Value
				}
			}
		}
		if next == nil {
			return position, nil
		}
		n = next
	}
	return position, n
}

// newNodeError returns an error at the position of n.
func newNodeError(n *yaml.Node, cause, remedy string) error {
	return &problem.Error{Line: n.Line, Column: n.Column, Cause: cause, Remedy: remedy}
}
