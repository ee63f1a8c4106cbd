package bench

import (
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/evigate/evigate/internal/testenv"
)

const queueWorkers = 4

// startWorkers creates a queue on EVIGATE_TEST_POSTGRES, and returns its URL once its workers have joined.
func startWorkers(b *testing.B, jobs int) string {
	ctx, server, name := context.Background(), testenv.RequireEnv(b, "EVIGATE_TEST_POSTGRES"), "bench_"+strings.ToLower(rand.Text())
	address, err := url.Parse(server)
	if err != nil {
		b.Fatal(err)
	}
	admin, err := pgx.Connect(ctx, server)
	if err == nil {
		_, err = admin.Exec(ctx, "create database "+name)
	}
	if err != nil {
		b.Fatal(err)
	}
	b.Cleanup(func() {
		_, _ = admin.Exec(ctx, "drop database "+name+" with (force)")
		_ = admin.Close(ctx)
	})
	address.Path = name
	for range queueWorkers {
		worker := exec.Command(getBinaryPath(b), "worker", "--queue", address.String(), "--jobs", fmt.Sprint(jobs))
		log, err := worker.StderrPipe()
		if err == nil {
			err = worker.Start()
		}
		if err != nil {
			b.Fatal(err)
		}
		b.Cleanup(func() {
			_ = worker.Process.Signal(os.Interrupt)
			_ = worker.Wait()
		})
		_, _ = log.Read(make([]byte, 1)) // its first line says that it has connected
		go func() { _, _ = io.Copy(io.Discard, log) }()
	}
	return address.String()
}

// measureQueueThroughput returns the trials per second of complete run commands, from their start to the verdict.
func measureQueueThroughput(b *testing.B, jobs, tasks int, variant, check string) float64 {
	const trials = 10
	queue, dir := startWorkers(b, jobs), b.TempDir()
	writeRunFile(b, dir, "tasks.jsonl", repeatNumbered(tasks, `{"id": "task-%d"}`+"\n"))
	writeRunFile(b, dir, "evigate.yaml", fmt.Sprintf(
		"tasks: tasks.jsonl\ntrials: %d\nidle: false\nvariants: {a: %s}\nchecks: [%s]\ngates: {task_success: {min: 0.9}}\n", trials, variant, check))
	var wall time.Duration
	for b.Loop() {
		cmd := exec.Command(getBinaryPath(b), "run", "--queue", queue)
		cmd.Dir = dir
		wall += measureCommand(b, cmd).Wall
	}
	rate := float64(b.N*tasks*trials) / wall.Seconds()
	b.ReportMetric(rate, "trials/s")
	return rate
}

// BenchmarkQueueSleeping compares four workers of 8 jobs, with an agent that sleeps 200 ms, with the ideal rate.
func BenchmarkQueueSleeping(b *testing.B) {
	const jobs = 8
	rate := measureQueueThroughput(b, jobs, 320, `{command: [sleep, "0.2"]}`, `{name: silent, expect: "reply == ''"}`)
	b.ReportMetric(100*rate/(queueWorkers*jobs/0.2), "%-of-ideal")
}

// BenchmarkQueueCeiling has agents that take no time: a service, and a command, which must be started.
func BenchmarkQueueCeiling(b *testing.B) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "ok") }))
	defer server.Close()
	for _, jobs := range []int{8, 64} {
		b.Run(fmt.Sprintf("service/jobs=%d", jobs), func(b *testing.B) {
			measureQueueThroughput(b, jobs, 1000, fmt.Sprintf("{url: %q}", server.URL), `{name: ok, expect: "reply == 'ok'"}`)
		})
	}
	b.Run("command/jobs=8", func(b *testing.B) {
		measureQueueThroughput(b, 8, 300, "{command: [touch, done]}", "{name: done, file: done}")
	})
}
