package fingerprint

import (
	"path"
	"slices"
	"strings"
)

var (
	// scriptExtensions are those of languages in which a file names the files that it loads.
	scriptExtensions = strings.Fields(".py .sh .bash .zsh .js .mjs .cjs .jsx .ts .mts .cts .tsx .rb .pl .pm .php .lua .r .ps1 .bat .cmd .awk .jq .inc .ksh .fish .psm1 .tcl .groovy .pyw")
	// packageExtensions are those of languages that compile or load a directory as a unit.
	packageExtensions  = strings.Fields(".go .rs .java .kt .scala .cs .swift .c .cc .cpp .h .hpp .ex .exs .clj .dart .jar .class .wasm .so .dll .exe")
	templateExtensions = strings.Fields(".prompt .prompty .j2 .jinja .jinja2 .tmpl .tpl .hbs .mustache .liquid .baml")
	// configExtensions are those of files that can name further files.
	configExtensions = strings.Fields(".json .jsonc .json5 .yaml .yml .toml .ini .cfg .conf .properties")
	textExtensions   = strings.Fields(".txt .md .mdx .rst .xml .html .sql .graphql")
	dataExtensions   = strings.Fields(".csv .tsv .jsonl .pkl .pickle .joblib")

	// dependencyFiles represent the installed packages, whose directories are not read.
	dependencyFiles = strings.Fields(`requirements.txt pyproject.toml uv.lock poetry.lock Pipfile.lock package.json package-lock.json
		pnpm-lock.yaml yarn.lock bun.lock deno.json deno.lock tsconfig.json go.mod go.sum Cargo.toml Cargo.lock Gemfile.lock composer.lock`)
	// skippedDirectories contain installed packages, caches or version control data.
	skippedDirectories = strings.Fields("node_modules site-packages __pycache__ .git .hg .svn .cache .tox .mypy_cache .pytest_cache .ruff_cache")
	// skippedDirectoryMarkers are the files that identify a virtual environment or a build cache.
	skippedDirectoryMarkers = strings.Fields("pyvenv.cfg conda-meta CACHEDIR.TAG")
	// launchers are the programs that run an agent's code and are not part of the agent.
	launchers = strings.Fields(`evigate env sh bash zsh dash ksh fish cmd powershell pwsh python py pypy uv uvx poetry pipenv pdm conda node npm npx pnpm
		yarn bun bunx deno tsx ts-node go cargo java dotnet ruby bundle perl php make docker podman timeout`)

	promptOrConfigName = lazyRegexp(`(?i)prompt|instruction|persona|system|config|settings|^(agents|claude|gemini|skill)\.md$`)
)

func getExtension(name string) string { return strings.ToLower(path.Ext(name)) }

func getStem(name string) string { return strings.TrimSuffix(name, path.Ext(name)) }

func isCodeExtension(extension string) bool {
	return slices.Contains(scriptExtensions, extension) || slices.Contains(packageExtensions, extension)
}

func isDotenv(base string) bool {
	return base == ".env" || strings.HasPrefix(base, ".env.") || strings.HasSuffix(base, ".env")
}

// classifyFile returns the kind of a file, or "" for one that is no part of an agent, such as a log
// or a database.
func classifyFile(name string, executable bool) Kind {
	base, extension := path.Base(name), getExtension(name)
	switch {
	case isCodeExtension(extension), slices.Contains(templateExtensions, extension), slices.Contains(dependencyFiles, base), extension == "" && executable:
		return Source
	case slices.Contains(dataExtensions, extension):
		return Data
	case extension != "" && !slices.Contains(configExtensions, extension) && !slices.Contains(textExtensions, extension):
		return ""
	case promptOrConfigName().MatchString(base), promptOrConfigName().MatchString(path.Base(path.Dir(name))):
		return Source
	}
	return Data
}

// isLauncher reports whether program, a name such as python3.13, is an interpreter or a build tool.
func isLauncher(program string) bool {
	return slices.Contains(launchers, strings.TrimRight(strings.TrimSuffix(path.Base(program), ".exe"), "0123456789."))
}
