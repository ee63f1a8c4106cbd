package secret

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/joho/godotenv"
)

// maxDotenvBytes is the size of the largest dotenv file that is read.
const maxDotenvBytes = 1 << 20

// ReadDotenvFiles returns the NAME=value pairs of the dotenv files in dir, such as .env, .env.local and
// prod.env, but not of templates such as .env.example. It skips a file that cannot be read,
// which an agent of the same user cannot read either.
func ReadDotenvFiles(dir string) []string {
	entries, _ := os.ReadDir(dir)
	var pairs []string
	for _, entry := range entries {
		if !isDotenvName(entry.Name()) {
			continue
		}
		name := filepath.Join(dir, entry.Name())
		if info, err := os.Stat(name); err != nil || !info.Mode().IsRegular() || info.Size() > maxDotenvBytes {
			continue
		}
		if data, err := os.ReadFile(name); err == nil {
			pairs = append(pairs, parseDotenv(strings.TrimPrefix(string(data), "\ufeff"))...)
		}
	}
	slices.Sort(pairs)
	return slices.Compact(pairs)
}

func isDotenvName(name string) bool {
	words := strings.Split(strings.ToLower(name), ".")
	isTemplate := slices.ContainsFunc(words, func(word string) bool {
		return word == "example" || word == "sample" || word == "template" || word == "dist"
	})
	return !isTemplate && (strings.HasPrefix(name, ".env") || strings.HasSuffix(name, ".env") || name == ".dev.vars")
}

// parseDotenv returns every value that a loader may give a variable. Loaders differ: some skip an invalid
// line, take the first of two assignments, or leave $ unexpanded. So each line is also parsed by itself.
func parseDotenv(text string) []string {
	var pairs []string
	parse := func(source string) {
		values, _ := godotenv.Unmarshal(source) // on an error, the values before it
		for name, value := range values {
			pairs = append(pairs, name+"="+value)
		}
	}
	parse(text)
	for line := range strings.Lines(text) {
		parse(line)
		if strings.Contains(line, "$") && !strings.Contains(line, "${") {
			parse(strings.ReplaceAll(line, "$", `\$`))
		}
	}
	return pairs
}
