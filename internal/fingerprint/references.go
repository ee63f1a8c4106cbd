package fingerprint

import (
	"slices"
	"strings"
)

// references contains the names by which one text may load files. They are extracted lexically, in
// the same way for every language, and so are a superset of what the text loads.
type references struct {
	// names match a file by its full name.
	names map[string]bool
	// directories match a directory by its name.
	directories map[string]bool
	// modules match a directory, or a code file by its name without the extension.
	modules map[string]bool
	// arguments are the words of a command or a variable, which may name a module beside the agent.
	arguments map[string]bool
	// extensions are those of computed names, such as *.sh or {name}.txt.
	extensions map[string]bool
	// variables are the environment variables that the text may read.
	variables map[string]bool
	// paths are the absolute paths, and the paths that start with "..".
	paths []string
	// quoted contains the strings in which a name with spaces or punctuation may occur.
	quoted []string
	// loadsDynamically reports that the text computes a module's name or lists a directory.
	loadsDynamically bool
	// usesParent reports that the text computes the path of its parent directory.
	usesParent bool
}

var (
	importKeywords  = strings.Fields("import from require require_relative include include_once require_once use mod import_module __import__")
	dynamicKeywords = strings.Fields("import_module __import__ pkgutil runpy spec_from_file_location glob rglob listdir scandir iterdir readdir readdirSync")

	// importStatement separates an import from prose that contains one of importKeywords.
	importStatement = lazyRegexp(`^ (import|from|require\w*|include\w*|(pub )?(use|mod))\b|(require\w*|import\w*)\s*\(|\bfrom\s+['"]|[;:'"]\s*(import\s|from\s+[\w.]+\s+import\s)`)
	parentDirectory = lazyRegexp(`parent\.parent|parents\[|dirname\(.*dirname\(|[/'"]\.\./?['"\s)]`)
	dynamicImport   = lazyRegexp(`\b(require|import)\(\s*([^'"\s]|['"][^'"]*['"]\s*\+)|(^|[;&|]|\bdo|\bthen)\s*(\.|source)\s+\S*\$\{?\w+\}?"?\s*($|;)`)
	// writePrefix and writeSuffix match the text around the name of a file that is opened for writing.
	writePrefix = lazyRegexp(`((^|[^=-])>|\btee( -a)? |\btouch )\s*("[^"]*"|\$\([^)]*\)|[^\s"])*("[^"]*)?$|(writeFile|appendFile|createWriteStream|FileHandler)\w*\(([\w.]*join\([^()]*|[^,()]*)$`)
	writeSuffix = lazyRegexp(`^['"]\)*(,\s*(mode=)?['"][wax]b?['"]|\.write_(text|bytes)|\.open\(['"][wax])`)
)

// maxContext is the number of bytes before a file name that are searched for a write operation.
const maxContext = 200

func newReferences() *references {
	return &references{
		names: map[string]bool{}, directories: map[string]bool{}, modules: map[string]bool{}, arguments: map[string]bool{}, extensions: map[string]bool{},
		variables: map[string]bool{},
	}
}

func isNameByte(c byte) bool {
	return c >= 0x80 || c == '_' || c == '-' || c == '.' || '0' <= c && c <= '9' || 'a' <= c|0x20 && c|0x20 <= 'z'
}

func isPathDelimiter(c byte) bool { return strings.IndexByte("/\\\"'`", c) >= 0 }

// addText adds the references of a file's content. With isArgument, the text is a command's argument
// or a variable's value, in which each word may name a module.
func (r *references) addText(text string, isArgument bool) {
	for line := range strings.Lines(text) {
		// The padding gives each word a byte before and after it.
		r.addLine(" "+strings.TrimSpace(line)+" ", isArgument)
	}
}

func (r *references) addLine(line string, isArgument bool) {
	var words []string
	isImport := false
	var end int
	for start := 1; start < len(line); start = end + 1 {
		end = start
		for isNameByte(line[end]) {
			end++
		}
		word := line[start:end]
		if line[start-1] == ':' { // ${NAME:-default}
			word = strings.TrimPrefix(word, "-")
		}
		if word == "" {
			continue
		}
		isImport = isImport || slices.Contains(importKeywords, word)
		if len(words) > 0 && words[len(words)-1] == "-m" { // python -m MODULE
			addModule(r.modules, word)
		}
		if isArgument && (getExtension(word) == "" || classifyFile(word, false) == "") {
			addModule(r.arguments, word)
		}
		words = append(words, word)
		r.addWord(word, line[max(start-maxContext, 0):start], line[end:])
	}
	if isImport && (words[0] == "import" || words[0] == "from" || importStatement().MatchString(line)) {
		for _, word := range words {
			addModule(r.modules, word)
			if strings.Contains(line, "require(") && strings.Contains(line, "/"+word) { // require("./rules") loads rules.json
				r.names[word+".json"] = true
			}
		}
	}
	if containsAnyText(line, "..", ".parent", "dirname") {
		r.usesParent = r.usesParent || parentDirectory().MatchString(line)
	}
	if containsAnyText(line, "require(", "import(", "source ") || strings.Contains(line, "$") && strings.Contains(line, ". ") {
		r.loadsDynamically = r.loadsDynamically || dynamicImport().MatchString(line)
	}
	if isArgument {
		r.quoted = append(r.quoted, line)
	}
	r.addPathsAndStrings(line)
}

// addModule adds a module's name, its stem ("./api.client.js" loads api.client.ts) and its packages.
func addModule(modules map[string]bool, word string) {
	modules[word], modules[getStem(word)] = true, true
	for part := range strings.SplitSeq(word, ".") {
		modules[part] = true
	}
}

// addWord adds a word, given the text before and after it on its line.
func (r *references) addWord(word, before, after string) {
	previous := before[len(before)-1]
	if slices.Contains(dynamicKeywords, word[strings.LastIndexByte(word, '.')+1:]) {
		r.loadsDynamically = true
	}
	if strings.HasSuffix(word, "dotenv") {
		r.names[".env"] = true
	}
	isDelimited := isPathDelimiter(previous) || isPathDelimiter(after[0])
	if !isDelimited && !isDotenv(word) && (getExtension(word) == "" || classifyFile(word, false) == "") {
		if strings.HasSuffix(before, " . ") || strings.HasSuffix(before, "source ") || strings.HasSuffix(before, "cat ") {
			r.names[word] = true
		}
		return
	}
	if isWriteTarget(before, after) {
		return
	}
	r.names[word] = true
	if isDelimited {
		r.directories[word] = true
		r.directories[strings.Split(word, ".")[0]] = true // the package of "tools.search"
	}
	extension := getExtension(word)
	if extension != "" && (strings.IndexByte("*}$%", previous) >= 0 || word == extension && isPathDelimiter(previous)) {
		r.extensions[extension] = true
	}
}

// isWriteTarget reports whether the text around a name opens that file for writing.
func isWriteTarget(before, after string) bool {
	return containsAnyText(before, ">", "tee ", "touch ", "File", "Stream") && writePrefix().MatchString(before) ||
		isPathDelimiter(after[0]) && strings.IndexByte("),.", after[1]) >= 0 && writeSuffix().MatchString(after)
}

// containsAnyText is a fast precondition for a regular expression.
func containsAnyText(text string, substrings ...string) bool {
	return slices.ContainsFunc(substrings, func(substring string) bool { return strings.Contains(text, substring) })
}

func (r *references) addPathsAndStrings(line string) {
	if strings.Contains(line, "/") {
		for _, field := range strings.FieldsFunc(line, func(c rune) bool { return c < 0x80 && c != '/' && !isNameByte(byte(c)) }) {
			if index := strings.Index(field, "../"); index >= 0 {
				r.paths = append(r.paths, field[index:])
			} else if strings.HasPrefix(field, "/") && isCodeExtension(getExtension(field)) {
				r.paths = append(r.paths, field)
			}
		}
	}
	for _, quote := range []string{`"`, `'`} {
		for index, part := range strings.Split(line, quote) {
			if index%2 == 1 && strings.Contains(part, ".") {
				r.quoted = append(r.quoted, part)
			}
		}
	}
}
