// Package fingerprint identifies an agent by its content: its resolved settings and the files that
// it can load. It executes nothing, and no secret contributes to a hash.
package fingerprint

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"slices"
)

// Kind classifies a component of a [Manifest].
type Kind string

// The component kinds.
const (
	Setting Kind = "setting" // a resolved setting or environment variable
	Source  Kind = "source"  // code, a dependency list, a prompt or a configuration file
	Data    Kind = "data"    // any other text file that the agent names; it may be an output
)

// Component is one setting or file of an agent.
type Component struct {
	Kind Kind   `json:"kind"`
	Hash string `json:"hash"`
}

// Manifest contains an agent's components. The key of a file is its slash-separated path, relative to
// the suite's directory unless the agent names it by an absolute path.
type Manifest map[string]Component

// Digest returns the fingerprint: a hash of all components.
func (m Manifest) Digest() string {
	hash := sha256.New()
	for _, name := range slices.Sorted(maps.Keys(m)) {
		fmt.Fprintf(hash, "%d:%s%s", len(name), name, m[name].Hash)
	}
	return hex.EncodeToString(hash.Sum(nil)[:8])
}

// ChangeType says how a component differs between two manifests.
type ChangeType string

// The change types.
const (
	Added    ChangeType = "added"
	Modified ChangeType = "modified"
	Removed  ChangeType = "removed"
)

// Change is one difference between two manifests.
type Change struct {
	Name string
	Kind Kind
	Type ChangeType
}

// String describes the change for a message.
func (c Change) String() string { return c.Name + " was " + string(c.Type) }

// Diff returns the differences between two manifests. Modifications come first, since the modification
// of one file can add or remove the files that it names.
func Diff(before, after Manifest) []Change {
	var modified, other []Change
	for _, name := range slices.Sorted(maps.Keys(before)) {
		if current, exists := after[name]; !exists {
			other = append(other, Change{name, before[name].Kind, Removed})
		} else if current.Hash != before[name].Hash {
			modified = append(modified, Change{name, before[name].Kind, Modified})
		}
	}
	for _, name := range slices.Sorted(maps.Keys(after)) {
		if _, existed := before[name]; !existed {
			other = append(other, Change{name, after[name].Kind, Added})
		}
	}
	return append(modified, other...)
}

func hashText(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:8])
}
