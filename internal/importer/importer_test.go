package importer_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"
	"golang.org/x/text/encoding/unicode"

	"github.com/evigate/evigate/internal/importer"
	"github.com/evigate/evigate/internal/importer/importertest"
	"github.com/evigate/evigate/internal/importer/source"
)

// harnessSamples contains a two-trial log in each format that is a single JSON value.
var harnessSamples = map[string]string{
	"tau":       `[{"task_id":1,"reward":1,"info":{},"traj":[],"trial":0},{"task_id":2,"reward":0,"info":{},"traj":[],"trial":0}]`,
	"tau2":      `{"simulations":[{"id":"a","task_id":"1","reward_info":{"reward":1}},{"id":"b","task_id":"2"}],"tasks":[],"info":{"agent_info":{"llm":"m"}}}`,
	"inspect":   `{"samples":[{"id":1,"epoch":1,"scores":{"s":{"value":"C"}}},{"id":2,"epoch":1,"scores":{"s":{"value":NaN}}}],"eval":{"task":"t","model":"m"}}`,
	"terminal":  `{"results":[{"task_id":"a","is_resolved":true},{"task_id":"b","is_resolved":null}],"n_resolved":1}`,
	"swe":       `{"a__b-1":{"resolved":true},"a__b-2":{"resolved":false,"cost":1}}`,
	"swereport": `{"total_instances":2,"resolved_ids":["a"],"unresolved_ids":["b"]}`,
	"promptfoo": `{"results":{"version":3,"results":[{"vars":{"a":1},"success":true},{"vars":{"a":2},"success":false}]}}`,
}

func TestCompressionAndEncodingPreserveRecords(t *testing.T) {
	encoder, _ := zstd.NewWriter(nil)
	for name, sample := range harnessSamples {
		m, err := importertest.ReadBytes(t, []byte(sample))
		expected := importertest.MarshalSorted(t, m, err)
		if len(expected) != 2 {
			t.Errorf("%s: %q", name, expected)
		}
		utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().Bytes([]byte(sample))
		half := len(sample) / 2
		for form, data := range map[string][]byte{
			"gzip":            importertest.Gzip([]byte(sample)),
			"two zstd frames": encoder.EncodeAll([]byte(sample[half:]), encoder.EncodeAll([]byte(sample[:half]), nil)),
			"UTF-16":          utf16,
		} {
			if m, err := importertest.ReadBytes(t, data); !slices.Equal(importertest.MarshalSorted(t, m, err), expected) {
				t.Errorf("%s as %s differs", name, form)
			}
		}
	}
}

func TestTruncatedLogsAreRejected(t *testing.T) {
	if testing.Short() {
		t.Skip("imports about 700 files")
	}
	eval, err := os.ReadFile("inspect/testdata/first.eval")
	if err != nil {
		t.Fatal(err)
	}
	files := map[string][]byte{"log.eval": eval, "log.json.gz": importertest.Gzip([]byte(harnessSamples["inspect"]))}
	for name, sample := range harnessSamples {
		files[name+".json"] = []byte(sample)
	}
	for name, data := range files {
		dir := t.TempDir()
		path := filepath.Join(dir, name)
		if err := os.WriteFile(filepath.Join(dir, "valid.jsonl"), []byte(`{"task":"a"}`+"\n"), 0o600); err != nil {
			t.Fatal(err)
		}
		for length := len(data) - 1; length >= 0; length -= 1 + len(data)/40 {
			if err := os.WriteFile(path, data[:length], 0o600); err != nil {
				t.Fatal(err)
			}
			for _, input := range []string{path, dir} {
				if _, err := importertest.ReadPaths(t, importer.Options{}, input); err == nil || !strings.Contains(err.Error(), name) {
					t.Errorf("%s truncated at %d, given as %s: %v", name, length, input, err)
				}
			}
		}
	}
}

func TestFormatIsDetectedFromKeysAfterHead(t *testing.T) {
	padded := `{"notes":"` + strings.Repeat("x", 2*source.HeadSize) + `",` + harnessSamples["tau2"][1:]
	if m, err := importertest.ReadBytes(t, []byte(padded)); len(importertest.MarshalSorted(t, m, err)) != 2 {
		t.Errorf("got %v", m.Records)
	}
}

func TestCompressedCopyInDirectoryIsDeduplicated(t *testing.T) {
	dir, rows := t.TempDir(), []byte("task,passed\na,yes\n")
	write := func(name string, data []byte) {
		if err := os.WriteFile(filepath.Join(dir, name), data, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	write("v.csv", rows)
	write("v.csv.gz", importertest.Gzip(rows))
	if m, err := importertest.ReadPaths(t, importer.Options{}, dir); err != nil || len(m.Records) != 1 {
		t.Error("a copy:", m.Records, err)
	}
	write("v.csv.gz", importertest.Gzip([]byte("task,passed\na,no\n")))
	if m, err := importertest.ReadPaths(t, importer.Options{}, dir); err != nil || len(m.Records) != 2 {
		t.Error("another run:", m.Records, err)
	}
	write("results.gz", importertest.Gzip(rows)[:20])
	if _, err := importertest.ReadPaths(t, importer.Options{}, dir); !strings.Contains(fmt.Sprint(err), "results.gz: the archive is truncated") {
		t.Error(err)
	}
}
