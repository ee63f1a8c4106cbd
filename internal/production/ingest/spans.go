package ingest

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/zeebo/xxh3"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/otlp"
	"github.com/evigate/evigate/internal/problem"
	"github.com/evigate/evigate/internal/production/store"
	"github.com/evigate/evigate/internal/rule"
)

// AcceptSpans stores batch and returns once it is on disk. [Ingester.AssembleTraces] later converts it to runs.
func (in *Ingester) AcceptSpans(batch *otlp.Batch) error {
	if in.pendingTraces.Load() >= maxPendingTraces && len(batch.Spans) > 0 {
		return newHTTPError(http.StatusTooManyRequests, "%d traces are pending assembly, which is the limit, and nothing was stored; send the request again", maxPendingTraces)
	}
	agents := map[string]bool{}
	for _, name := range batch.Services {
		agents[store.SanitizeName(name)] = true
	}
	parts := in.groupByTrace(batch.Spans, agents)
	if len(parts)+len(agents) == 0 {
		return nil
	}
	atOpenLimit, droppedCount := in.openTraces.Load() >= MaxOpenTraces, 0
	err := in.store.Write(func(tx *store.Tx) error {
		for _, p := range parts {
			if atOpenLimit && !p.hasRoot && !tx.HasTrace(p.Trace) {
				return newHTTPError(http.StatusTooManyRequests,
					"%d traces are open, which is the limit, and nothing was stored; send the request again, and end and export each trace's root span", MaxOpenTraces)
			}
			if !tx.AddPart(&p.Part) {
				droppedCount += len(p.spans)
			}
		}
		return recordHeartbeats(tx, agents)
	})
	if err != nil {
		return err
	}
	if droppedCount > 0 {
		batch.RejectItems(droppedCount, fmt.Sprintf("a trace exceeds the limit of %d MiB; use a separate trace for each run", store.MaxTraceBytes>>20))
	}
	in.pendingTraces.Add(int64(len(parts)))
	select {
	case in.SpansStored <- struct{}{}:
	default:
	}
	return nil
}

type tracePart struct {
	store.Part
	spans   []*otlp.Span
	hasRoot bool
}

// groupByTrace returns one masked and encoded part per trace, and adds the agents that spans name to agents.
func (in *Ingester) groupByTrace(spans []otlp.Span, agents map[string]bool) (parts []*tracePart) {
	byTrace := map[string]*tracePart{}
	for i := range spans {
		span := &spans[i]
		if !in.storesContent {
			in.spanFilter.redactSpan(span)
		}
		id := span.Trace.String()
		if span.Trace.IsEmpty() {
			id = computeResponseKey(span.CallID)
		}
		p := byTrace[id]
		if p == nil {
			p = &tracePart{Part: store.Part{Trace: id, Detached: span.Trace.IsEmpty()}}
			byTrace[id], parts = p, append(parts, p)
		}
		p.spans, p.hasRoot = append(p.spans, span), p.hasRoot || span.Parent == 0 || span.Remote
		if span.Role == otlp.Model && span.CallID != "" {
			p.Responses = append(p.Responses, computeResponseKey(span.CallID))
		}
		if name := span.Attributes[otlp.AttrAgent]; name != "" || span.Service == "" && span.Parent == 0 && span.IsAgentSpan() {
			agents[store.SanitizeName(cmp.Or(name, span.Agent, store.DefaultName))] = true
		}
	}
	for _, p := range parts {
		in.masker.MaskPart(&p.spans)
		for _, span := range p.spans {
			if span.Role != otlp.Tool { // the name of a tool span is the tool's name, which is never masked
				span.Name = in.masker.MaskString(span.Name)
			}
		}
		p.Spans, _ = json.Marshal(p.spans) // every field of a Span is encodable
		p.Digest = int64(xxh3.Hash(p.Spans))
	}
	return parts
}

// responsePrefix distinguishes response keys from trace ids, which are hexadecimal.
const responsePrefix = "r"

// computeResponseKey returns the key under which evaluations of a model response are stored until its trace arrives.
func computeResponseKey(responseID string) string {
	sum := sha256.Sum256([]byte(responseID))
	return responsePrefix + hex.EncodeToString(sum[:16])
}

// The span attributes that only production reads, without their prefix "evigate.".
const (
	attributeResumes      = "resumes"
	attributeMemory       = "memory"
	attributeMemoryKey    = "memory.key"
	attributeMemoryDigest = "memory.digest"
	attributeContextLimit = "context_limit"
	// The server sets attributeInputState to inputRedacted or inputComplete. These values are stored.
	attributeInputState          = "input_cut"
	inputRedacted, inputComplete = "cut", "whole"
)

// AssembleTraces converts to runs all spans that any server acknowledged before the call.
func (in *Ingester) AssembleTraces(ctx context.Context) error {
	tick, err := in.store.GetTick(ctx)
	for more := true; more && err == nil; {
		more, err = in.assembleNextBatch(ctx, tick)
	}
	return err
}

func (in *Ingester) assembleNextBatch(ctx context.Context, tick int64) (more bool, err error) {
	if err := in.assemblyLock.Acquire(ctx, 1); err != nil {
		return false, err
	}
	defer in.assemblyLock.Release(1)
	traces, err := in.store.ListPendingTraces(ctx, tick, 2000)
	if err != nil {
		return false, err
	}
	if len(traces) > 0 {
		size, count := traces[0].Bytes, 1
		for ; count < len(traces) && size+traces[count].Bytes < store.MaxTraceBytes/2; count++ {
			size += traces[count].Bytes
		}
		if err := in.assembleBatch(ctx, traces[:count]); err != nil {
			return false, err
		}
	}
	backlog, err := in.store.CountBacklog(ctx, time.Now().Add(-OpenTraceTimeout).UnixMilli())
	if err == nil {
		in.pendingTraces.Store(int64(backlog.Pending))
		in.openTraces.Store(int64(backlog.Open))
	}
	return len(traces) > 0, err
}

func (in *Ingester) assembleBatch(ctx context.Context, traces []store.Trace) error {
	ids := make([]string, len(traces))
	for i, t := range traces {
		ids[i] = t.ID
	}
	spans, err := in.LoadSpans(ctx, ids)
	if err != nil {
		return err
	}
	rows := make([]*runRow, len(traces))
	for i, t := range traces {
		rows[i], err = in.convertTrace(t, spans[t.ID])
		if err != nil {
			return fmt.Errorf("trace %s: %w", t.ID, err)
		}
	}
	return in.store.Write(func(tx *store.Tx) error {
		for i, row := range rows {
			if tx.MarkAssembled(traces[i], row != nil && row.Flags&store.Open != 0) && row != nil {
				putRow(tx, row)
			}
		}
		return nil
	})
}

// LoadSpans returns the sorted and deduplicated spans of each trace, including the evaluations that name only one of
// its model responses.
func (in *Ingester) LoadSpans(ctx context.Context, traceIDs []string) (map[string][]otlp.Span, error) {
	spans, err := in.decodeParts(ctx, traceIDs)
	if err != nil {
		return nil, err
	}
	tracesByResponse := map[string][]string{}
	var responseKeys []string
	for id, list := range spans {
		for i := range list {
			if span := &list[i]; span.Role == otlp.Model && span.CallID != "" {
				key := computeResponseKey(span.CallID)
				if tracesByResponse[key] == nil {
					responseKeys = append(responseKeys, key)
				}
				tracesByResponse[key] = append(tracesByResponse[key], id)
			}
		}
	}
	detached, err := in.decodeParts(ctx, responseKeys)
	for key, evaluations := range detached {
		for _, id := range tracesByResponse[key] {
			spans[id] = append(spans[id], evaluations...)
		}
	}
	for id := range spans {
		spans[id] = otlp.SortAndDedupSpans(spans[id])
	}
	return spans, err
}

func (in *Ingester) decodeParts(ctx context.Context, traceIDs []string) (map[string][]otlp.Span, error) {
	parts, err := in.store.GetParts(ctx, traceIDs)
	spans := make(map[string][]otlp.Span, len(parts))
	for id, list := range parts {
		for _, encoded := range list {
			var decoded []otlp.Span
			if err := json.Unmarshal(encoded, &decoded); err != nil {
				return nil, fmt.Errorf("the stored spans of trace %s are corrupt: %w", id, err)
			}
			spans[id] = append(spans[id], decoded...)
		}
	}
	return spans, err
}

// convertTrace returns the run of a trace, or nil if the trace has no agent span.
func (in *Ingester) convertTrace(t store.Trace, spans []otlp.Span) (*runRow, error) {
	summary := otlp.SummarizeTrace(spans)
	if !summary.IsAgentTrace && !t.Truncated || strings.HasPrefix(t.ID, responsePrefix) {
		return nil, nil
	}
	row := &runRow{Run: store.Run{ID: t.ID, Revision: t.Version, Flags: store.Traced}, resumePoint: summary.Attributes[attributeResumes]}
	row.Agent = store.SanitizeName(cmp.Or(summary.Attributes[otlp.AttrAgent], summary.Service, summary.Agent, store.DefaultName))
	r := summary.BuildRecord()
	r.Run, r.TraceID = store.DefaultName, t.ID
	r.Task, r.Variant = cmp.Or(r.Task, summary.Conversation, t.ID), cmp.Or(r.Variant, summary.Version, row.Agent)
	signals := extractSignals(spans)
	signals.Conversation, signals.Partial, signals.InputRedacted = summary.Conversation, t.Truncated, summary.Attributes[attributeInputState] == inputRedacted
	signals.ContextLimit, _ = strconv.Atoi(summary.Attributes[attributeContextLimit]) // an invalid value means no limit

	profile := in.profiles.Get(row.Agent)
	if !in.storesContent {
		newContentFilter(profile).redactOutputs(r)
	}
	switch {
	case !summary.Ended && r.Claim == "" && r.Status == "":
		row.Flags |= store.Open
		store.MarkUnavailable(r, "its trace has not ended")
	case r.Claim != "" || r.Status != "" && r.Status != evidence.Finished:
	case profile.Claim != nil:
		r.Claim = profile.Claim.EvaluateClaim(rule.Input{Record: r})
	case profile.EndClaimsDone && r.Error == "" && !slices.ContainsFunc(spans, func(s otlp.Span) bool { return s.Parent == 0 && s.Failed && !s.Event }):
		r.Claim = evidence.Done
	}
	if t.Truncated {
		store.MarkUnavailable(r, store.ReasonPartial)
	}
	if err := in.populateRow(row, r, signals, t.ReceivedAt); err != nil {
		// The spans were already acknowledged, so an invalid attribute produces a run that reports the error.
		r = &evidence.Record{
			Run: r.Run, Variant: store.SanitizeName(r.Variant), Task: t.ID, TraceID: t.ID, Status: evidence.InfraError,
			Error: "its spans cannot be read as a run: " + err.Error(),
		}
		if err := in.populateRow(row, r, signals, t.ReceivedAt); err != nil {
			return nil, err
		}
	}
	row.Digest = int64(xxh3.Hash(slices.Concat(row.Record, row.Signals, []byte(row.Agent), []byte(row.resumePoint), []byte{byte(row.Flags)})))
	return row, nil
}

// extractSignals returns the dependency calls and memory operations in spans.
func extractSignals(spans []otlp.Span) *store.Signals {
	signals, peerIndexes := &store.Signals{}, map[string]int{}
	for i := range spans {
		s := &spans[i]
		if op := getMemoryOp(s); op != "" {
			signals.Memory = append(signals.Memory, store.MemoryOp{
				Op: op, Key: s.Attributes[attributeMemoryKey], Digest: s.Attributes[attributeMemoryDigest], Failed: s.Failed, At: s.End / 1e6,
			})
		}
		if s.Peer == "" || s.Event {
			continue
		}
		if _, ok := peerIndexes[s.Peer]; !ok {
			peerIndexes[s.Peer], signals.Peers = len(signals.Peers), append(signals.Peers, store.Peer{Name: s.Peer})
		}
		failed := s.Failed || s.HTTPStatus >= 500 || slices.Contains([]int{http.StatusUnauthorized, http.StatusForbidden, http.StatusTooManyRequests}, s.HTTPStatus)
		message := s.Error
		if failed && s.HTTPStatus > 0 {
			message = problem.FormatReason(fmt.Sprint("HTTP ", s.HTTPStatus), message)
		}
		signals.Peers[peerIndexes[s.Peer]].AddCall(failed, message)
	}
	return signals
}

func getMemoryOp(s *otlp.Span) string {
	if op := strings.ToLower(s.Attributes[attributeMemory]); op == store.MemoryRead || op == store.MemoryWrite {
		return op
	}
	switch operation, _, _ := strings.Cut(s.Name, " "); {
	case s.Event:
	case operation == "search_memory":
		return store.MemoryRead
	case operation == "create_memory" || operation == "update_memory" || operation == "upsert_memory":
		return store.MemoryWrite
	}
	return ""
}
