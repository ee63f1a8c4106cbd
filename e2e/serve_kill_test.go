package e2e

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/evigate/evigate/internal/testenv"
)

var serveKills = flag.Int("serve-kills", 4, "how often TestServeLosesNothingWhenKilled kills the server")

// Nothing is sent twice here, so whatever is acknowledged must have been on disk by then.
func TestServeLosesNothingWhenKilled(t *testing.T) {
	runOnEachStore(t, func(t *testing.T, store ...string) {
		const batch = 10
		var next atomic.Uint64
		var mu sync.Mutex
		var acknowledged []uint64
		for range *serveKills {
			p, loaded := startServe(t, store), make(chan struct{}, 1)
			var senders sync.WaitGroup
			for range 4 {
				senders.Go(func() {
					for {
						n := next.Add(1)
						status, text, err := sendBatch(p.url, n, batch)
						if err != nil {
							return
						} else if status != 200 {
							t.Errorf("%d: %s", status, text)
							return
						}
						mu.Lock()
						acknowledged = append(acknowledged, n)
						mu.Unlock()
						select {
						case loaded <- struct{}{}:
						default:
						}
					}
				})
			}
			<-loaded
			time.Sleep(rand.N(100 * time.Millisecond)) // randomizes the time of the kill
			p.killServer()
			senders.Wait()
		}
		complete := checkRunsComplete(startServe(t, store))
		for _, n := range acknowledged {
			for i := n * batch; i < (n+1)*batch; i++ {
				if !complete[formatTraceID(i)] {
					t.Fatalf("run %d was acknowledged, and is lost or incomplete", i)
				}
			}
		}
		t.Logf("%d kills: all %d acknowledged runs are complete", *serveKills, batch*len(acknowledged))
	})
}

// checkRunsComplete reports for each stored run whether it has all the data that sendBatch sent.
func checkRunsComplete(p *serveFixture) map[string]bool {
	complete := map[string]bool{}
	for line := range strings.Lines(p.getBody("/v1/records")) {
		_, task, _ := strings.Cut(line, `"task":"`)
		task, _, _ = strings.Cut(task, `"`)
		if complete[task] {
			p.t.Errorf("%s is there twice", task)
		}
		complete[task] = strings.Count(line, `"input":7`) == 2 && strings.Contains(line, `"claim":"done"`)
	}
	return complete
}

// sendBatch sends the nth batch of runs: as records if n is even, and otherwise as three spans each.
func sendBatch(url string, n, size uint64) (int, string, error) {
	var lines []byte
	var spans []testSpan
	for i := n * size; i < (n+1)*size; i++ {
		lines = fmt.Appendf(lines, `{"task":%q,"claim":"done","usage":[{"input":7},{"input":7}]}`+"\n", formatTraceID(i))
		spans = append(spans, newAgentSpan(i, "claim", "done"), newModelSpan(i, 2, 7), newModelSpan(i, 3, 7))
	}
	if n%2 == 0 {
		return sendHTTPRequest("POST", url+"/v1/records", lines)
	}
	return sendHTTPRequest("POST", url+"/v1/traces", encodeSpans(spans...), "Content-Type", "application/x-protobuf")
}

func TestServersShareOneDatabase(t *testing.T) {
	t.Parallel()
	url, _ := testenv.CreatePostgresDatabase(t)
	hook := startWebhook(t, 0)
	config := writeServeFiles(t, "p.yaml", "refresh: 50ms\nwebhook: "+hook.url) + "/p.yaml"
	servers := []*serveFixture{startServe(t, []string{"--database", url}, "--config", config), startServe(t, []string{"--database", url}, "--config", config)}
	var senders sync.WaitGroup
	for i, p := range servers {
		senders.Go(func() {
			for trace := uint64(1); trace <= 30; trace++ {
				spans := []testSpan{newAgentSpan(trace), newModelSpan(trace, uint64(2+i), 10)}
				if status, text, err := sendHTTPRequest("POST", p.url+"/v1/traces", encodeSpans(spans...), "Content-Type", "application/x-protobuf"); status != 200 {
					t.Error(status, text, err)
				}
			}
		})
	}
	senders.Wait()
	for _, p := range servers {
		if v := p.getVariants("")[0]; v.Trials != 30 || v.Metrics["input_tokens"].Numerator != 600 {
			t.Fatalf("%d trials, %v", v.Trials, v.Metrics["input_tokens"])
		}
	}
	servers[0].postRecords(`{"task":"a","claim":"done","outcome":{"state":"failed"}}`)
	for _, p := range servers {
		p.waitForDeliveries("production", 1)
	}
	if actual := hook.listAlerts(); len(actual) != 1 {
		t.Fatalf("two servers sent %v", actual)
	}
}
