package bench

import (
	"bufio"
	"bytes"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/evigate/evigate/internal/testenv"
)

//go:embed testdata/panel.sql
var panelSQL string

// ledgerSpec describes a synthetic ledger of two variants.
type ledgerSpec struct {
	name          string
	tasks, trials int
	shuffled      bool // rows and keys in random order
	nonASCII      bool // non-ASCII ids and reasons, with escapes
	argumentBytes int  // extra text in each call's arguments
	allFields     bool // expected calls, usage, checks and tags too
	irregular     bool // as Python writes a live run: spaces, unrounded numbers, random ids, and calls that never repeat
}

var ledgerSpecs = []ledgerSpec{
	{name: "plain", tasks: 10_000, trials: 50},
	{name: "every-field", tasks: 10_000, trials: 50, allFields: true},
	{name: "shuffled", tasks: 10_000, trials: 50, shuffled: true},
	{name: "non-ascii", tasks: 10_000, trials: 50, nonASCII: true},
	{name: "irregular", tasks: 10_000, trials: 50, irregular: true},
	{name: "long-arguments", tasks: 1_000, trials: 50, argumentBytes: 4000},
	{name: "one-task", tasks: 1, trials: 500_000},
	{name: "one-trial", tasks: 1_000_000, trials: 1},
	{name: "small", tasks: 40, trials: 5},
}

var spaceInserter = strings.NewReplacer(",", ", ", `":`, `": `)

func (s ledgerSpec) countRows() int { return 2 * s.tasks * s.trials }

// writeLedger returns a directory that contains ledger.jsonl. Benchmarks share it.
func (s ledgerSpec) writeLedger(b *testing.B) string {
	b.Helper()
	dir := filepath.Join(sharedTempDir, fmt.Sprintf("%s-%d-%d", s.name, s.tasks, s.trials))
	if err := os.Mkdir(dir, 0o700); errors.Is(err, fs.ErrExist) {
		return dir
	}
	file, err := os.Create(filepath.Join(dir, "ledger.jsonl"))
	if err != nil {
		b.Fatal(err)
	}
	w, random := bufio.NewWriterSize(file, 1<<20), rand.New(rand.NewPCG(1, 2))
	stride := 1
	if s.shuffled {
		stride = 1_000_003 // a prime, so every row is visited once
	}
	for i := range s.countRows() {
		fields := s.generateFields(i*stride%s.countRows(), random)
		if s.shuffled {
			random.Shuffle(len(fields), func(i, j int) { fields[i], fields[j] = fields[j], fields[i] })
		}
		line := strings.Join(fields, ",")
		if s.irregular {
			line = spaceInserter.Replace(line)
		}
		fmt.Fprintf(w, "{%s}\n", line)
	}
	if err := w.Flush(); err != nil || file.Close() != nil {
		b.Fatal(err)
	}
	return dir
}

func (s ledgerSpec) generateFields(row int, random *rand.Rand) []string {
	variant, task, trial := row/(s.tasks*s.trials), row/s.trials%s.tasks, row%s.trials
	id, reason := fmt.Sprintf("refund-%05d", task), "the refund went to another order"
	if s.nonASCII {
		id, reason = fmt.Sprintf("返金-é-%d", task), `le remboursement a \u00e9t\u00e9 envoyé à \"un autre\" client\n注文`
	}
	score, usd, lookUps := `%.3f`, `%.4f`, ""
	if s.irregular {
		id, score, usd = fmt.Sprintf("%016x", uint64(task)*0x9E3779B97F4A7C15), "%v", "%v"
		for range random.IntN(4) {
			lookUps += fmt.Sprintf(`{"name":"search","args":{"query":"order %d","limit":%d},"result":"ok","key":"%x"},`, random.Uint32(), random.IntN(50), random.Uint64())
		}
	}
	state, claim, effect := `"verified"`, "done", "verified"
	if random.Float64() < float64(task%10)/50 {
		state, claim = `"failed","reason":"`+reason+`"`, []string{"not_done", "not_done", "not_done", "done"}[random.IntN(4)]
		effect = []string{"verified", "failed", "unknown"}[random.IntN(3)]
	}
	rule := "verified"
	if random.IntN(1000) == 0 {
		rule = "failed"
	}
	order := fmt.Sprintf(`"order":"A-%d"`, task)
	if s.argumentBytes > 0 {
		order += `,"note":"` + strings.Repeat("lorem ipsum ", s.argumentBytes/12) + `"`
	}
	amount := 10 + task%90
	fields := []string{
		`"variant":"` + []string{"stable-v1", "fast-v2"}[variant] + `"`, `"task":"` + id + `"`, fmt.Sprintf(`"trial":%d`, trial),
		`"claim":"` + claim + `"`, `"outcome":{"state":` + state + `,"grader":"ledger@7"}`,
		`"rules":[{"name":"identity first","state":"` + rule + `"}]`,
		fmt.Sprintf(`"quality":[{"grader":"reply-rubric","version":"1","score":`+score+`}]`, 0.6+0.4*random.Float64()),
		fmt.Sprintf(`"progress":{"advanced":%d,"idle":%d,"waiting":0,"stale":0}`, 2+random.IntN(4), random.IntN(2)),
		fmt.Sprintf(`"tool_calls":[%s{"name":"get_order","args":{%s},"result":"ok"},`+
			`{"name":"issue_refund","args":{%s,"amount":%d},"result":"ok","effect":"%s"}]`, lookUps, order, order, amount+random.IntN(10)/9, effect),
		fmt.Sprintf(`"cost":{"usd":`+usd+`,"source":"billed"}`, 0.3*math.Exp(random.NormFloat64()/2)),
		fmt.Sprintf(`"duration_ms":%d`, int(4000*math.Exp(random.NormFloat64()/2))), fmt.Sprintf(`"steps":%d`, 3+random.IntN(8)),
	}
	if s.allFields {
		fields = append(fields,
			fmt.Sprintf(`"expected_calls":[{"name":"issue_refund","args":{%s,"amount":%d}}]`, order, amount),
			fmt.Sprintf(`"usage":[{"model":"small","input":%d,"cached":500,"output":%d}]`, 1000+random.IntN(4000), random.IntN(500)),
			`"checks":[{"name":"one refund","state":`+state+`}]`, fmt.Sprintf(`"tags":{"region":"r%d"}`, task%7), `"interventions":0`)
	}
	return fields
}

// BenchmarkLedger compares a full, validated report with DuckDB computing some headline metrics from the same
// file without validation, and checks that the two agree.
func BenchmarkLedger(b *testing.B) {
	duckdb := testenv.RequireProgram(b, "duckdb")
	for _, shape := range ledgerSpecs {
		b.Run(shape.name, func(b *testing.B) {
			dir, evigate := shape.writeLedger(b), getBinaryPath(b)
			query := panelSQL
			if shape.trials > 1000 { // its pass^5 would overflow an integer
				query = strings.NewReplacer("avg(c * ", "avg(c::DOUBLE * ", "/ (n * ", "/ (n::DOUBLE * ").Replace(query)
			}
			var ours, theirs []measurement
			for b.Loop() {
				ours = append(ours, measureCommand(b, exec.Command(evigate, "report", dir, "--format", "json")))
				peer := exec.Command(duckdb, "-json", "-c", "SET autoinstall_known_extensions = false;\n"+query)
				peer.Dir = dir
				theirs = append(theirs, measureCommand(b, peer))
			}
			our, their := selectMedianRun(ours), selectMedianRun(theirs)
			assertMetricsAgree(b, our.Stdout, their.Stdout)
			b.ReportMetric(float64(our.Wall), "ns/op")
			b.ReportMetric(our.PeakMB, "MB")
			b.ReportMetric(their.Wall.Seconds(), "duckdb-s")
			b.ReportMetric(their.PeakMB, "duckdb-MB")
			b.ReportMetric(our.Wall.Seconds()/their.Wall.Seconds(), "x-duckdb")
		})
	}
}

// BenchmarkConvert compares convert with DuckDB copying the same ledger without validation.
func BenchmarkConvert(b *testing.B) {
	duckdb, dir := testenv.RequireProgram(b, "duckdb"), ledgerSpecs[0].writeLedger(b)
	for _, format := range [][2]string{{"jsonl", "json"}, {"csv", "csv"}} {
		b.Run(format[0], func(b *testing.B) {
			var ours, theirs time.Duration
			for b.Loop() {
				peer := exec.Command(duckdb, "-c", "SET autoinstall_known_extensions = false; SET threads = 2;"+
					"COPY (FROM read_ndjson('ledger.jsonl')) TO '/dev/stdout' (FORMAT "+format[1]+")")
				peer.Dir, peer.Stdout = dir, io.Discard
				ours, theirs = ours+measureEvigate(b, dir, "convert . --to "+format[0]).Wall, theirs+measureCommand(b, peer).Wall
			}
			reportPeerComparison(b, "duckdb", ours, theirs)
		})
	}
}

// BenchmarkLedgerTenfold times a report of each ledger and of one ten times as long, which needs
// up to 11 GB of disk.
func BenchmarkLedgerTenfold(b *testing.B) {
	for _, shape := range ledgerSpecs {
		b.Run(shape.name, func(b *testing.B) {
			dirs := map[int]string{1: shape.writeLedger(b), 10: b.TempDir()}
			text, err := os.ReadFile(filepath.Join(dirs[1], "ledger.jsonl"))
			if err != nil {
				b.Fatal(err)
			}
			file, err := os.Create(filepath.Join(dirs[10], "ledger.jsonl"))
			for run := 0; run < 10 && err == nil; run++ {
				ids := fmt.Sprintf(`"run":%d,"task":"`, run)
				if shape.tasks > 1 { // ten times the tasks, or else ten times the trials
					ids += fmt.Sprint(run, "-")
				}
				_, err = file.Write(bytes.ReplaceAll(text, []byte(`"task":"`), []byte(ids)))
			}
			if err := errors.Join(err, file.Sync(), file.Close()); err != nil {
				b.Fatal(err)
			}
			measureScaling(b, func(scale int) measurement { return measureEvigate(b, dirs[scale], "report . --format json") })
		})
	}
}

func assertMetricsAgree(b *testing.B, report, panel []byte) {
	b.Helper()
	var ours struct {
		Variants []struct {
			Metrics map[string]struct{ Value float64 }
		}
	}
	var theirs []map[string]any
	if err := json.Unmarshal(report, &ours); err != nil {
		b.Fatal(err)
	}
	// DuckDB writes NaN, which is invalid JSON, if a task has too few trials for pass^5.
	panel = bytes.ReplaceAll(panel, []byte(":NaN"), []byte(":null"))
	if err := json.Unmarshal(panel, &theirs); err != nil {
		b.Fatalf("%v: %s", err, panel)
	}
	for i, variant := range theirs {
		for _, id := range []string{"task_success", "false_success", "effect_integrity", "task_quality", "useful_progress", "cost_per_success"} {
			expected, _ := variant[id].(float64)
			if got := ours.Variants[i].Metrics[id].Value; math.Abs(got-expected) > 1e-9 {
				b.Errorf("%s of %s is %v, and DuckDB has %v", id, variant["variant"], got, variant[id])
			}
		}
	}
}
