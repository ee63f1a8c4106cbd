package importer_test

import (
	"bytes"
	"encoding/json"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"
	"github.com/rogpeppe/go-internal/txtar"

	"github.com/evigate/evigate/internal/importer/importertest"
	"github.com/evigate/evigate/internal/testenv"
)

// loadSeedLogs returns harnessSamples and the JSON files of the import scripts that yield records on their own.
func loadSeedLogs(f *testing.F) (logs [][]byte) {
	pattern := filepath.Join(testenv.GetRoot(), "e2e", "testdata", "script", "import", "*.txtar")
	scripts, _ := filepath.Glob(pattern)
	for _, script := range scripts {
		archive, err := txtar.ParseFile(script)
		if err != nil {
			f.Fatal(err)
		}
		for _, file := range archive.Files {
			if m, err := importertest.ReadBytes(f, file.Data); err == nil && len(m.Records) > 0 && strings.Contains(file.Name, ".json") {
				logs = append(logs, file.Data)
			}
		}
	}
	const minScriptSeeds = 30
	if len(logs) < minScriptSeeds {
		f.Fatalf("%d seeds in the %d files matching %s are accepted, expected at least %d", len(logs), len(scripts), pattern, minScriptSeeds)
	}
	for _, name := range slices.Sorted(maps.Keys(harnessSamples)) {
		logs = append(logs, []byte(harnessSamples[name]))
	}
	return logs
}

func FuzzLogs(f *testing.F) {
	importertest.FuzzRead(f, append(loadSeedLogs(f),
		[]byte(`{"eval":{"task":"t","model":"m"},"samples":[{"id":1,"attachments":{"k":null},"events":[{"event":"tool","arguments":{"a":"tc://k"}}]}]}`),
		[]byte(`[{"task_id":1,"reward":1,"traj":[{"role":"assistant","tool_calls":[{"function":{"name":"f","arguments":`+
			strings.Repeat("[", 300)+strings.Repeat("]", 300)+`}}]}]}]`))...)
}

// FuzzLogValues replaces values in a valid log, to reach the code behind the syntax check.
func FuzzLogValues(f *testing.F) {
	var logs [][]byte
	for _, log := range loadSeedLogs(f) {
		if json.Valid(log) {
			f.Add(uint8(len(logs)), []byte{3, 0, 9, 1})
			logs = append(logs, log)
		}
	}
	replacements := []string{`null`, `""`, `0`, `1`, `-1`, `0.5`, `2`, `1e300`, `9223372036854775807`, `2147483647`, `true`, `false`, `"x"`, `[]`, `{}`, `[null]`, `[{}]`, `{"":null}`}
	f.Fuzz(func(t *testing.T, logIndex uint8, edits []byte) {
		var root any
		decoder := json.NewDecoder(bytes.NewReader(logs[int(logIndex)%len(logs)]))
		decoder.UseNumber()
		_ = decoder.Decode(&root)
		setters := listSetters(root, nil)
		for ; len(edits) >= 2; edits = edits[2:] {
			setters[int(edits[0])%len(setters)](json.RawMessage(replacements[int(edits[1])%len(replacements)]))
		}
		data, _ := json.Marshal(root)
		t.Logf("%s", data)
		m, err := importertest.ReadBytes(t, data)
		importertest.CheckResult(t, m, err)
	})
}

// listSetters appends a setter for each value nested in v.
func listSetters(v any, setters []func(any)) []func(any) {
	switch v := v.(type) {
	case []any:
		for i := range v {
			setters = listSetters(v[i], append(setters, func(other any) { v[i] = other }))
		}
	case map[string]any:
		for _, key := range slices.Sorted(maps.Keys(v)) {
			setters = listSetters(v[key], append(setters, func(other any) { v[key] = other }))
		}
	}
	return setters
}

func FuzzCompressedLogs(f *testing.F) {
	encoder, _ := zstd.NewWriter(nil)
	log := []byte(harnessSamples["swe"])
	importertest.FuzzRead(f, importertest.Gzip(log), encoder.EncodeAll(log, nil))
}
