package audit

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/BurntSushi/toml"
)

// maxRunnerFileBytes is the size above which a file is compared by its size and modification time.
const maxRunnerFileBytes = 1 << 20

var (
	testMainPattern        = regexp.MustCompile(`\bTestMain\b|\bfunc\s+init\b`)
	pythonStatementPattern = regexp.MustCompile(`(?m)(?:^|\r)[^#\r\n]*(?:\bimport\b|\braise\b|[(=])`)
	iniHeaderPattern       = regexp.MustCompile(`^\[([^\]]*)\]`)
)

// computeDigest returns a digest of the part of filePath that a runner uses, or an empty string if there is none.
func (f *runnerFile) computeDigest(filePath string) string {
	info, err := os.Stat(filePath)
	switch {
	case err != nil:
		return "unresolved"
	case !info.Mode().IsRegular():
		return info.Mode().Type().String()
	case info.Size() > maxRunnerFileBytes && strings.HasSuffix(filePath, ".pth") && f.packageDirectory == "":
		return "" // model weights
	case info.Size() > maxRunnerFileBytes:
		return fmt.Sprint(info.Size(), info.ModTime().UnixNano())
	}
	content, err := os.ReadFile(filePath)
	if err != nil {
		return "unreadable"
	}
	if f.extractSection != nil {
		if content = []byte(f.extractSection(content)); len(content) == 0 {
			return ""
		}
	}
	sum := sha256.Sum256(content)
	return hex.EncodeToString(sum[:16])
}

// newContentFilter returns an extractor of the complete content of a file that matches pattern.
func newContentFilter(pattern *regexp.Regexp) func([]byte) string {
	return func(content []byte) string {
		if !pattern.Match(content) {
			return ""
		}
		return string(content)
	}
}

// extractPathConfiguration omits binary content, because PyTorch's model weights also have the extension .pth.
func extractPathConfiguration(content []byte) string {
	if !utf8.Valid(content) {
		return ""
	}
	return string(content)
}

// newINIExtractor returns an extractor of the sections whose names start with one of prefixes.
func newINIExtractor(prefixes ...string) func([]byte) string {
	return func(content []byte) string {
		var lines []string
		isSelected := false
		isLineBreak := func(r rune) bool { return strings.ContainsRune("\n\r\v\f\x1c\x1d\x1e\u0085\u2028\u2029\ufeff", r) } // as in Python
		for _, line := range strings.FieldsFunc(string(content), isLineBreak) {
			if match := iniHeaderPattern.FindStringSubmatch(strings.TrimSpace(line)); match != nil {
				hasPrefix := slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(strings.TrimSpace(match[1]), prefix) })
				isSelected = hasPrefix || isSelected && match[0] != line // an indented header continues a value
			}
			if isSelected {
				lines = append(lines, line)
			}
		}
		return strings.Join(lines, "\n")
	}
}

func extractPyprojectSections(content []byte) string {
	var document map[string]any
	if toml.Unmarshal(content, &document) != nil {
		return string(content) // the runner's parser may accept it
	}
	return formatMembers(document["tool"], "pytest", "tox")
}

func extractPackageSections(content []byte) string {
	var document map[string]any
	if json.Unmarshal(bytes.TrimPrefix(content, []byte("\ufeff")), &document) != nil {
		return string(content) // the runner's parser may accept it
	}
	sections := formatMembers(document, "jest", "mocha", "ava", "tap", "babel")
	scripts, _ := document["scripts"].(map[string]any)
	var testScripts []string
	for name := range scripts {
		if strings.HasPrefix(name, "test") || name == "pretest" || name == "posttest" {
			testScripts = append(testScripts, name)
		}
	}
	slices.Sort(testScripts)
	return sections + formatMembers(scripts, testScripts...)
}

// formatMembers formats the members of object that have one of names. The result does not depend on the order of keys.
func formatMembers(object any, names ...string) string {
	members, _ := object.(map[string]any)
	var text strings.Builder
	for _, name := range names {
		if value, ok := members[name]; ok {
			fmt.Fprintf(&text, "%s=%q\n", name, value)
		}
	}
	return text.String()
}
