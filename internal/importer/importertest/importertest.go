// Package importertest provides the helpers that the tests of the importer and its formats share.
package importertest

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/klauspost/compress/gzip"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/importer"
	"github.com/evigate/evigate/internal/ledgercodec"
	"github.com/evigate/evigate/internal/problem"
)

// ReadPaths imports paths in order into memory.
func ReadPaths(t testing.TB, options importer.Options, paths ...string) (*evidence.Memory, error) {
	options.Ordered = true
	m := new(evidence.Memory)
	return m, importer.Read(t.Context(), paths, options, func() evidence.Sink { return m })
}

// ReadBytes imports data as standard input, with transcripts.
func ReadBytes(t testing.TB, data []byte) (*evidence.Memory, error) {
	return ReadPaths(t, importer.Options{Stdin: bytes.NewReader(data), Transcripts: true}, "-")
}

// MarshalSorted returns the records of m as sorted ledger lines. It fails the test if err is not nil.
func MarshalSorted(t testing.TB, m *evidence.Memory, err error) []string {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
	var lines []string
	for _, r := range m.Records {
		line, err := ledgercodec.Marshal(r)
		if err != nil {
			t.Fatal(err)
		}
		lines = append(lines, string(line))
	}
	slices.Sort(lines)
	return lines
}

// Gzip compresses data.
func Gzip(data []byte) []byte {
	var b bytes.Buffer
	w := gzip.NewWriter(&b)
	_, _ = w.Write(data)
	_ = w.Close()
	return b.Bytes()
}

// CheckResult checks that err names a file, or else that each record of m round-trips through a ledger line.
func CheckResult(t *testing.T, m *evidence.Memory, err error) {
	t.Helper()
	if err != nil {
		if e, ok := errors.AsType[*problem.Error](err); !ok || e.File == "" {
			t.Errorf("no file name in %v", err)
		}
		return
	}
	for _, r := range m.Records {
		line, err := ledgercodec.Marshal(r)
		if err != nil {
			t.Fatal(err)
		}
		if decoded, err := ledgercodec.Decode(line); err != nil || decoded.Standing() != r.Standing() {
			t.Errorf("%s: %v", line, err)
		}
	}
}

// FuzzRead fuzzes the importer with [CheckResult]. It fails unless there are seeds and each one yields a record.
func FuzzRead(f *testing.F, seeds ...[]byte) {
	if len(seeds) == 0 {
		f.Fatal("no seeds")
	}
	for _, seed := range seeds {
		if m, err := ReadBytes(f, seed); err != nil || len(m.Records) == 0 {
			f.Fatalf("seed %.200q yields no record: %v", seed, err)
		}
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		m, err := ReadBytes(t, data)
		CheckResult(t, m, err)
	})
}

// CheckOutcomes imports log, and compares its records with expected, each as "TASK STATE STATUS".
func CheckOutcomes(t *testing.T, log string, expected ...string) {
	t.Helper()
	m, err := ReadBytes(t, []byte(log))
	var actual []string
	for _, r := range m.Records {
		actual = append(actual, fmt.Sprint(r.Task, " ", r.State(), " ", cmp.Or(r.Status, evidence.Finished)))
	}
	if err != nil || !slices.Equal(actual, expected) {
		t.Errorf("got %q, error %v; expected %q", actual, err, expected)
	}
}
