package bench

import (
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/klauspost/compress/gzip"

	"github.com/evigate/evigate/internal/testenv"
)

func getImportFixturePath(format, name string) string {
	return filepath.Join(testenv.GetRoot(), "internal", "importer", format, "testdata", name)
}

// BenchmarkImportInspect compares evigate report with Inspect's own reader on a log of 10,000 samples
// with full transcripts. EVIGATE_BENCH_INSPECT is the path of a Python with inspect-ai.
func BenchmarkImportInspect(b *testing.B) {
	python, dir := testenv.RequireEnv(b, "EVIGATE_BENCH_INSPECT"), b.TempDir()
	measureCommand(b, exec.Command(python, getImportFixturePath("inspect", "refunds.py"), "large", dir, "10000"))
	log := filepath.Join(dir, "large.eval")
	// Inspect is timed inside its process, which excludes Python's startup time.
	peer := measureCommand(b, exec.Command(python, "-c", `import sys, time
from inspect_ai.log import read_eval_log
start = time.perf_counter()
assert len(read_eval_log(sys.argv[1]).samples) == 10000
print(time.perf_counter() - start)`, log))
	peerSeconds, err := strconv.ParseFloat(strings.TrimSpace(string(peer.Stdout)), 64)
	if err != nil {
		b.Fatal(err)
	}
	own := measureImport(b, log, 10000)
	b.ReportMetric(peerSeconds, "inspect-s")
	b.ReportMetric(peer.PeakMB, "inspect-MB")
	b.ReportMetric(peerSeconds/own.Wall.Seconds(), "x-faster")
}

func measureImport(b *testing.B, path string, trials int) measurement {
	command := getBinaryPath(b)
	var runs []measurement
	for b.Loop() {
		runs = append(runs, measureCommand(b, exec.Command(command, "report", path, "--format", "json")))
	}
	run := selectMedianRun(runs)
	var report struct{ Variants []struct{ Trials int } }
	if err := json.Unmarshal(run.Stdout, &report); err != nil {
		b.Fatal(err)
	}
	for _, v := range report.Variants {
		trials -= v.Trials
	}
	if trials != 0 {
		b.Fatalf("%d trials are missing from the report", trials)
	}
	b.ReportMetric(run.Wall.Seconds(), "s")
	b.ReportMetric(run.PeakMB, "peak-MB")
	return run
}

// BenchmarkImportTenfold times each importer on a real log with its trials repeated as new tasks.
func BenchmarkImportTenfold(b *testing.B) {
	corpus := func(path string) string { return testenv.RequireSharedPath(b, "corpus", path) }
	for _, c := range []struct {
		name, path    string
		list, ids     []string // the key path to the trial array, and the ID keys of a trial
		times, trials int
	}{
		{"tau-bench", corpus("tau-bench/gpt-4o-airline.json"), nil, []string{"task_id"}, 10, 2000},
		{"tau2-bench", corpus("tau2-bench/telecom40-gpt-4.1.json"), []string{"simulations"}, []string{"id", "task_id"}, 100, 4000},
		{"terminal-bench", corpus("terminal-bench/no-licence/orchestrator-claude-4-sonnet/results.json"), []string{"results"}, []string{"task_id"}, 10, 4000},
		{"swe-bench", corpus("swe-bench/GPT-5.4/swe-bench.json"), nil, nil, 10, 5000},
		{"promptfoo", getImportFixturePath("promptfoo", "results.json.gz"), []string{"results", "results"}, []string{"vars"}, 625, 10000},
		{"inspect-json", getImportFixturePath("inspect", "retry.json.gz"), []string{"samples"}, []string{"id"}, 1000, 10000},
	} {
		b.Run(c.name, func(b *testing.B) {
			path := filepath.Join(b.TempDir(), "log.json")
			size := writeLog(b, path, repeatTrials(readLog(b, c.path), c.list, c.ids, c.times))
			measureImport(b, path, c.trials)
			b.ReportMetric(float64(size)/1e6, "input-MB")
		})
	}
	b.Run("harbor", func(b *testing.B) {
		job, dir := corpus("harbor/no-licence/terminus-2-one-trial"), b.TempDir()
		trial := filepath.Join(job, "adaptive-rejection-sampler__oMLoiah")
		result, trajectory := readLog(b, filepath.Join(trial, "result.json")).(map[string]any), readLog(b, filepath.Join(trial, "agent", "trajectory.json"))
		size := writeLog(b, filepath.Join(dir, "result.json"), readLog(b, filepath.Join(job, "result.json")))
		for i := range 890 {
			name := fmt.Sprintf("task-%d__a", i)
			result["task_name"], result["trial_name"] = name, name
			size += writeLog(b, filepath.Join(dir, name, "result.json"), result) + writeLog(b, filepath.Join(dir, name, "agent", "trajectory.json"), trajectory)
		}
		measureImport(b, dir, 890)
		b.ReportMetric(float64(size)/1e6, "input-MB")
	})
}

// BenchmarkImportTraces times a real export repeated as new traces, one export a line.
func BenchmarkImportTraces(b *testing.B) {
	for _, c := range []struct {
		name, path    string
		times, traces int
	}{
		{"otlp", "strands.otlp.jsonl", 500, 1000},
		{"jaeger", "adk-helm.jaeger.json", 1000, 1000},
		{"tempo", "adk.tempo.json", 1000, 1000},
	} {
		b.Run(c.name, func(b *testing.B) {
			export, err := os.ReadFile(testenv.RequireSharedPath(b, "corpus", "otel", c.path))
			if err != nil {
				b.Fatal(err)
			}
			ids := regexp.MustCompile(`"trace(?:Id|ID)": ?"`).FindAllIndex(export, -1)
			var file []byte
			for i := range c.times {
				for _, id := range ids {
					copy(export[id[1]:], fmt.Sprintf("%08x", i))
				}
				file = append(append(file, export...), '\n')
			}
			path := filepath.Join(b.TempDir(), "traces.json")
			if err := os.WriteFile(path, file, 0o600); err != nil {
				b.Fatal(err)
			}
			measureImport(b, path, c.traces)
			b.ReportMetric(float64(len(file))/1e6, "input-MB")
		})
	}
}

func repeatTrials(log any, list, ids []string, times int) any {
	if len(list) > 0 {
		object := log.(map[string]any)
		object[list[0]] = repeatTrials(object[list[0]], list[1:], ids, times)
		return object
	}
	if byID, ok := log.(map[string]any); ok {
		repeated := map[string]any{}
		for i := range times {
			for id, trial := range byID {
				repeated[strconv.Itoa(i)+id] = trial
			}
		}
		return repeated
	}
	var repeated []any
	for i := range times {
		for _, trial := range log.([]any) {
			trial := maps.Clone(trial.(map[string]any))
			for _, id := range ids {
				if name := fmt.Sprint(i, "-", trial[id]); id == "vars" {
					trial[id] = map[string]string{"order": name}
				} else {
					trial[id] = name
				}
			}
			repeated = append(repeated, trial)
		}
	}
	return repeated
}

func readLog(b *testing.B, path string) (log any) {
	f, err := os.Open(path)
	if err != nil {
		b.Fatal(err)
	}
	defer f.Close()
	var r io.Reader = f
	if strings.HasSuffix(path, ".gz") {
		r, err = gzip.NewReader(f)
	}
	if err == nil {
		err = json.NewDecoder(r).Decode(&log)
	}
	if err != nil {
		b.Fatal(err)
	}
	return log
}

func writeLog(b *testing.B, path string, log any) (size int) {
	data, err := json.MarshalIndent(log, "", "  ")
	if err == nil {
		err = os.MkdirAll(filepath.Dir(path), 0o700)
	}
	if err == nil {
		err = os.WriteFile(path, data, 0o600)
	}
	if err != nil {
		b.Fatal(err)
	}
	return len(data)
}
