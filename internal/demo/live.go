package demo

import (
	"bytes"
	"context"
	"crypto/rand"
	"database/sql"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/evigate/evigate/internal/backoff"
)

// The scenario's events, by refund index. The first refunds are backdated so that the page has a history.
const (
	refundInterval     = 100 * time.Millisecond
	backdatedCount     = 200
	waitIndex          = backdatedCount + 10
	lastAuditIndex     = backdatedCount + 30
	firstGiftCardIndex = backdatedCount + 40
	// After scenarioEndIndex, the rate drops to one refund per second.
	scenarioEndIndex = backdatedCount + 300
)

// WriteLiveSuite writes the suite and the server settings of the production demo to a new directory
// under dir, and returns the path of the settings. It sets DEMO_SHOP to the path of the suite's
// database, which is outside any workspace.
func WriteLiveSuite(dir string) (settingsPath string, err error) {
	dir, err = filepath.Abs(filepath.Join(dir, "live"))
	if err != nil {
		return "", err
	}
	if err := CopyFiles("live", dir); err != nil {
		return "", err
	}
	return filepath.Join(dir, "production.yaml"), os.Setenv("DEMO_SHOP", filepath.ToSlash(filepath.Join(dir, "shop.db")))
}

// SimulateProduction runs a refund agent that writes to the database of [WriteLiveSuite], and a
// scheduled audit agent. It exports their traces to serverURL until ctx is done, and logs each incident.
func SimulateProduction(ctx context.Context, serverURL string, log func(string)) error {
	db, err := openDatabase(os.Getenv("DEMO_SHOP"), "_pragma=journal_mode(wal)&_pragma=synchronous(off)&_pragma=busy_timeout(5000)")
	if err != nil {
		return err
	}
	defer db.Close()
	if _, err := db.Exec(`create table settlements (order_id text primary key, amount integer)`); err != nil {
		return err
	}
	traces := ptrace.NewTraces()
	for index := 0; ctx.Err() == nil; index++ {
		startTime := time.Now().Add(-time.Duration(max(backdatedCount-index, 0)) * 3 * refundInterval)
		if err := simulateRefund(ctx, db, traces, index, startTime); err != nil && ctx.Err() == nil {
			return err
		}
		if index < backdatedCount { // the backdated refunds are exported in one request
			continue
		}
		if index <= lastAuditIndex && (index-backdatedCount)%15 == 0 {
			newTraceBuilder(traces, "audit", startTime, "task", fmt.Sprint("audit-", index), "tag.job", "audit").addModelSpan(9000)
		}
		switch index {
		case backdatedCount:
			log("The refund agent is running, and each refund is checked in the shop's database.")
		case waitIndex:
			log("One refund is too large, and waits for Finance, who have five seconds.")
			newTraceBuilder(traces, "refunds", startTime, "task", "A-9000", "wait.owner", "Finance", "wait.decision", "approve a refund of $2,400",
				"wait.deadline", startTime.Add(5*time.Second).Format(time.RFC3339), "wait.resume", "refund-A-9000").addModelSpan(1800)
		case lastAuditIndex:
			log("The audit's scheduler stops.")
		case firstGiftCardIndex:
			log("Gift-card orders begin to arrive. The agent claims to refund them, and does not.")
		}
		if err := exportTraces(serverURL, traces); err != nil && ctx.Err() == nil {
			return err
		}
		traces = ptrace.NewTraces()
		delay := refundInterval
		if index > scenarioEndIndex {
			delay = time.Second
		}
		_ = backoff.Sleep(ctx, delay)
	}
	return nil
}

func simulateRefund(ctx context.Context, db *sql.DB, traces ptrace.Traces, index int, startTime time.Time) error {
	order, amount, payment := fmt.Sprint("A-", 10000+index), 12+index*37%180, []string{"card", "card", "transfer"}[index%3]
	if index >= firstGiftCardIndex && index%5 < 2 {
		payment = "gift card"
	}
	args, _ := json.Marshal(map[string]any{"order": order, "amount": amount}) // plain values always encode
	t := newTraceBuilder(traces, "refunds", startTime, "task", order, "claim", "done", "input", string(args), "tag.payment", payment)
	t.addModelSpan(1800 + index*53%900)
	t.addToolSpan("look_up_order", args)
	t.addToolSpan("settle", args)
	t.addModelSpan(2600 + index*53%900)
	for _, op := range []string{"write", "read"} {
		t.addSpan(op+" notes", map[string]any{"evigate.memory": op, "evigate.memory.key": order, "evigate.memory.digest": amount})
	}
	if payment == "gift card" { // the tool returns ok without writing the refund
		return nil
	}
	_, err := db.ExecContext(ctx, `insert into settlements values (?, ?)`, order, amount)
	return err
}

func exportTraces(serverURL string, traces ptrace.Traces) error {
	body, err := (&ptrace.ProtoMarshaler{}).MarshalTraces(traces)
	if err != nil {
		return err
	}
	response, err := http.Post(serverURL+"/v1/traces", "application/x-protobuf", bytes.NewReader(body))
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("exporting the demo's traces: the server responded with %s", response.Status)
	}
	return nil
}

// traceBuilder builds the spans of one run as consecutive children of its root span.
type traceBuilder struct {
	spans ptrace.SpanSlice
	root  ptrace.Span
}

// newTraceBuilder adds a root span to traces. attributePairs alternates between the name and
// the value of each evigate.* attribute.
func newTraceBuilder(traces ptrace.Traces, agent string, startTime time.Time, attributePairs ...string) *traceBuilder {
	resource := traces.ResourceSpans().AppendEmpty()
	resource.Resource().Attributes().PutStr("service.name", agent)
	resource.Resource().Attributes().PutStr("service.version", "v1")
	t := &traceBuilder{spans: resource.ScopeSpans().AppendEmpty().Spans()}
	t.root = t.spans.AppendEmpty()
	var id pcommon.TraceID
	_, _ = rand.Read(id[:]) // Read never returns an error
	t.root.SetTraceID(id)
	t.root.SetSpanID(pcommon.SpanID{1})
	t.root.SetName("invoke_agent " + agent)
	t.root.SetStartTimestamp(pcommon.NewTimestampFromTime(startTime))
	t.root.SetEndTimestamp(t.root.StartTimestamp())
	t.root.Attributes().PutStr("gen_ai.operation.name", "invoke_agent")
	for i := 0; i < len(attributePairs); i += 2 {
		t.root.Attributes().PutStr("evigate."+attributePairs[i], attributePairs[i+1])
	}
	return t
}

func (t *traceBuilder) addSpan(name string, attributes map[string]any) {
	span, duration := t.spans.AppendEmpty(), 4*time.Millisecond
	if strings.HasPrefix(name, "chat") {
		duration *= 8
	}
	span.SetTraceID(t.root.TraceID())
	span.SetSpanID(pcommon.SpanID{byte(t.spans.Len())})
	span.SetParentSpanID(t.root.SpanID())
	span.SetName(name)
	span.SetStartTimestamp(t.root.EndTimestamp())
	span.SetEndTimestamp(span.StartTimestamp() + pcommon.Timestamp(duration))
	t.root.SetEndTimestamp(span.EndTimestamp())
	_ = span.Attributes().FromRaw(attributes) // strings and numbers always convert
}

func (t *traceBuilder) addModelSpan(inputTokens int) {
	t.addSpan("chat scripted", map[string]any{
		"gen_ai.operation.name": "chat", "gen_ai.request.model": "scripted", "gen_ai.usage.input_tokens": inputTokens, "gen_ai.usage.output_tokens": 120,
	})
}

func (t *traceBuilder) addToolSpan(name string, args []byte) {
	t.addSpan("execute_tool "+name, map[string]any{"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": name, "gen_ai.tool.call.arguments": string(args)})
}
