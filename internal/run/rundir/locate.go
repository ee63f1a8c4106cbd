package rundir

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/evigate/evigate/internal/problem"
	"github.com/evigate/evigate/internal/run/filetree"
	"github.com/evigate/evigate/ledger"
)

// DefaultParent contains the directory of each run that specifies none. It is relative to the working directory.
const DefaultParent = "evigate-runs"

// Create creates a unique, empty directory under [DefaultParent] for a run of the named suite.
func Create(suiteName string) (string, error) {
	if err := os.MkdirAll(DefaultParent, 0o777); err != nil {
		return "", err
	}
	base := filepath.Join(DefaultParent, formatSlug(suiteName)+"-"+time.Now().UTC().Format(timestampLayout))
	for n, path := 2, base; ; n, path = n+1, fmt.Sprintf("%s.%03d", base, n) {
		if err := os.Mkdir(path, 0o777); !errors.Is(err, fs.ErrExist) {
			return path, err
		}
	}
}

// FindLatest returns the newest directory from [Create] for suiteName that has a ledger, or "".
func FindLatest(suiteName string) string {
	entries, _ := os.ReadDir(DefaultParent) // sorted by name, and so by time
	for _, entry := range slices.Backward(entries) {
		timestamp, ok := strings.CutPrefix(entry.Name(), formatSlug(suiteName)+"-")
		timestamp, _, _ = strings.Cut(timestamp, ".")
		path := filepath.Join(DefaultParent, entry.Name())
		if _, err := time.Parse(timestampLayout, timestamp); ok && err == nil && HasLedger(path) {
			return path
		}
	}
	return ""
}

// HasLedger reports whether the directory at path contains a ledger.
func HasLedger(path string) bool { return filetree.Exists(filepath.Join(path, ledger.FileName)) }

// IsRunOutput reports whether the directory at path is a [DefaultParent], or one that a run has written to.
func IsRunOutput(path string) bool {
	return filepath.Base(path) == DefaultParent || filetree.Exists(filepath.Join(path, ledger.FileName+".lock"))
}

func formatSlug(name string) string {
	words := strings.FieldsFunc(problem.TruncateText(name, 60), func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) })
	return cmp.Or(strings.Join(words, "-"), "run")
}
