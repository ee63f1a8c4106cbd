package inspect_test

import (
	"archive/zip"
	"bytes"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/importer"
	"github.com/evigate/evigate/internal/importer/format"
	"github.com/evigate/evigate/internal/importer/importertest"
	"github.com/evigate/evigate/internal/jsonscan"
	"github.com/evigate/evigate/internal/problem"
)

func TestArchiveEntrySizeIsLimited(t *testing.T) {
	for size, expected := range map[uint64]string{jsonscan.MaxValueBytes + 1: "256 MiB for one trial", 2 << 30: "limit of 1 GiB"} {
		var b bytes.Buffer
		z := zip.NewWriter(&b)
		_, _ = z.CreateRaw(&zip.FileHeader{Name: "header.json", Method: zip.Deflate, UncompressedSize64: size})
		_ = z.Close()
		if _, err := importertest.ReadBytes(t, b.Bytes()); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("an entry of %d bytes: %v", size, err)
		}
	}
}

func TestEvalAndJSONLogsYieldEqualRecords(t *testing.T) {
	m, err := importertest.ReadPaths(t, importer.Options{}, "testdata/retry.eval")
	expected := importertest.MarshalSorted(t, m, err)
	for _, name := range []string{"retry.json.gz", "chunked.eval"} {
		m, err := importertest.ReadPaths(t, importer.Options{}, "testdata/"+name)
		if got := importertest.MarshalSorted(t, m, err); !slices.Equal(got, expected) {
			t.Errorf("%s gives\n%s\nexpected\n%s", name, got, expected)
		}
	}
}

func TestUnfinishedEvalUsesLastEntryOfRerunSample(t *testing.T) {
	m, err := importertest.ReadBytes(t, buildZip(zip.Deflate, [][2]string{
		{"_journal/start.json", `{"eval":{"task":"t","model":"m","dataset":{"samples":90},"config":{"limit":[10,13],"epochs":2}}}`},
		{"samples/a/b_epoch_1.json", `{"id":"a/b","epoch":1,"error":{"message":"down"}}`},
		{"samples/a/b_epoch_1.json", `{"id":"a/b","epoch":1,"scores":{"s":{"value":"yes"}}}`},
	}...))
	if err != nil || len(m.Records) != 1 {
		t.Fatal(m.Records, err)
	}
	if r := m.Records[0]; r.Task != "t/a/b" || r.Standing() != evidence.StandingPassed || r.Planned != 6 {
		t.Errorf("got %+v", r)
	}
}

func TestTranscriptContainsMessagesAndCalls(t *testing.T) {
	m, err := importertest.ReadPaths(t, importer.Options{Transcripts: true}, "testdata/first.eval")
	if err != nil {
		t.Fatal(err)
	}
	i := slices.IndexFunc(m.Records, func(r *evidence.Record) bool { return r.Task == "refunds/closed" })
	expected := `[{user  Refund order closed} {assistant  tool call for tool refund} {assistant refund {"order":"closed"}} ` +
		`{tool refund the order is closed} {assistant  I could not do it}]`
	if got := fmt.Sprint(m.Records[i].Messages); got != expected {
		t.Errorf("got %s", got)
	}
}

func TestExpandedAttachmentSizeIsLimited(t *testing.T) {
	_, err := importertest.ReadPaths(t, importer.Options{Stdin: strings.NewReader(`{"eval":{"task":"t","model":"m"},"samples":[{"id":1,"messages":[` +
		strings.Repeat(`{"role":"tool","content":"tc://k"},`, 300) + `{}],"attachments":{"k":"` + strings.Repeat("x", 1<<20) + `"}}]}`)}, "-")
	if !strings.Contains(fmt.Sprint(err), "256 MiB") {
		t.Error(err)
	}
}

func TestLongToolOutputIsTruncated(t *testing.T) {
	for _, unit := range []string{"a", `\u00e9`, `\ud83d\ude00`, `b\n`, "é"} {
		var expected string
		_ = jsonscan.Unmarshal([]byte(`"`+strings.Repeat(unit, 4000)+`"`), &expected)
		m, err := importertest.ReadBytes(t, []byte(`{"eval":{"task":"t","model":"m"},"samples":[{"id":1,"events":[{"event":"tool","result":"attachment://k"}],`+
			`"attachments":{"k":"`+strings.Repeat(unit, 4000)+`"}}]}`))
		if err != nil || m.Records[0].ToolCalls[0].Output != problem.TruncateText(expected, format.MaxOutputBytes) {
			t.Errorf("%s: %v, %v", unit, m.Records[0].ToolCalls, err)
		}
	}
}

func buildZip(method uint16, entries ...[2]string) []byte {
	var b bytes.Buffer
	z := zip.NewWriter(&b)
	if method == zstd.ZipMethodWinZip {
		z.RegisterCompressor(method, zstd.ZipCompressor())
	}
	for _, entry := range entries {
		w, _ := z.CreateHeader(&zip.FileHeader{Name: entry[0], Method: method})
		_, _ = io.WriteString(w, entry[1])
	}
	_ = z.Close()
	return b.Bytes()
}

var evalHeader = [2]string{"header.json", `{"status":"success","eval":{"task":"t","model":"m"}}`}

// FuzzEvalEntries mutates entry contents, which [FuzzEvalArchives] cannot do because of the checksums.
func FuzzEvalEntries(f *testing.F) {
	buildArchive := func(sample, name, entry string) []byte {
		return buildZip(zip.Store, evalHeader, [2]string{"samples/a_epoch_1/sample.json", sample},
			[2]string{"samples/a_epoch_1/attachments/0.json", `["text"]`}, [2]string{name, entry})
	}
	for _, seed := range [][3]string{
		{`{"id":"a","epoch":1,"message_refs":[[0,2]],"scores":{"s":{"value":{"k":"C"}}}}`, "samples/a_epoch_1/messages/0.json",
			`[{"role":"assistant","tool_calls":[{"id":"c","function":"f","arguments":{"a":"attachment://0"}}]},{"role":"tool","tool_call_id":"c","content":"tc://0"}]`},
		{`{"id":1}`, "samples/a_epoch_1/events/0.json", `[{"event":"tool","function":"f","events":[{"event":"model","cache":"read"}]}]`},
	} {
		if _, err := importertest.ReadBytes(f, buildArchive(seed[0], seed[1], seed[2])); err != nil {
			f.Fatalf("seed %q is rejected: %v", seed, err)
		}
		f.Add(seed[0], seed[1], seed[2])
	}
	f.Fuzz(func(t *testing.T, sample, name, entry string) {
		if len(name) > 1000 || strings.HasSuffix(name, "/") {
			return
		}
		m, err := importertest.ReadBytes(t, buildArchive(sample, name, entry))
		importertest.CheckResult(t, m, err)
	})
}

func FuzzEvalArchives(f *testing.F) {
	var seeds [][]byte
	for _, method := range []uint16{zip.Store, zip.Deflate, zstd.ZipMethodWinZip} {
		seeds = append(seeds, buildZip(method, evalHeader, [2]string{"samples/a_epoch_1.json", `{"id":"a","scores":{"s":{"value":1}}}`}))
	}
	importertest.FuzzRead(f, seeds...)
}
