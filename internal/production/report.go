package production

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/gate"
	"github.com/evigate/evigate/internal/ledgercodec"
	"github.com/evigate/evigate/internal/problem"
	"github.com/evigate/evigate/internal/production/store"
	"github.com/evigate/evigate/internal/textfmt"
	"github.com/evigate/evigate/ledger"
	"github.com/evigate/evigate/metric"
)

// Query selects stored runs. Its zero value selects all.
type Query struct {
	Agent    string
	From, To time.Time
}

// ReportOptions are the fields of [gate.Request] and [gate.Policy] that a report's caller can set.
type ReportOptions struct {
	Variants, By []string
	Baseline     string
	K            int
	Interval     metric.Method
}

// ComputeReport calls consume with the metrics of the runs that q selects, including all data that was acknowledged
// before the call. An error in q or options is a [*problem.Error].
func (s *Service) ComputeReport(ctx context.Context, q Query, options ReportOptions, consume func(*gate.Result) error) error {
	policy := gate.Policy{K: options.K, Baseline: options.Baseline}
	if profile := s.profiles.Get(q.Agent); q.Agent != "" || len(s.profiles) == 1 {
		policy.Metrics, policy.Match = profile.Policy.Metrics, profile.Policy.Match
	}
	collectorOptions, err := policy.Options()
	if err != nil {
		return err
	}
	collectorOptions.Tags = options.By
	windows, variantCounts, err := s.resolveQuery(ctx, q)
	if err != nil {
		return err
	}
	if err := s.scanLock.Acquire(ctx, 1); err != nil {
		return err
	}
	defer s.scanLock.Release(1)
	collector := metric.NewCollector(collectorOptions)
	if err := s.readWindows(ctx, windows, variantCounts, collector.Sink()); err != nil {
		return err
	}
	set, err := collector.Settle()
	if err == nil && options.Baseline != "" {
		_, err = set.FindVariant(options.Baseline)
	}
	if err != nil {
		return err
	}
	result, err := gate.Describe(gate.Request{Evidence: set, Policy: policy, Variants: options.Variants, By: options.By, Interval: options.Interval})
	if errors.Is(err, gate.ErrNoTrials) {
		result = &gate.Result{Format: evidence.Format, Variants: []*gate.Variant{}, Comparisons: []*metric.Comparison{}, Notes: []string{"there is no run in this window"}}
	} else if err != nil {
		return err
	}
	return consume(result)
}

// ExportLedger writes the runs that q selects to w, as a ledger.
func (s *Service) ExportLedger(ctx context.Context, q Query, w io.Writer) error {
	windows, variantCounts, err := s.resolveQuery(ctx, q)
	if err != nil {
		return err
	}
	return s.readWindows(ctx, windows, variantCounts, &exportSink{writer: w})
}

// exportSink writes each record and run line, and discards notes.
type exportSink struct {
	evidence.Memory
	writer io.Writer
}

func (s *exportSink) Record(r *evidence.Record, _ evidence.Origin) error { return s.writeLine(r) }
func (s *exportSink) Run(r *evidence.Run, _ evidence.Origin) error       { return s.writeLine(r) }

func (s *exportSink) writeLine(line ledger.Line) error {
	text, err := ledgercodec.Marshal(line)
	if err == nil {
		_, err = s.writer.Write(text)
	}
	return err
}

// resolveQuery assembles pending traces, and returns the window of each agent that q selects. If there are several,
// variantCounts is above 1 for each variant name that is ambiguous.
func (s *Service) resolveQuery(ctx context.Context, q Query) (windows []store.Window, variantCounts map[string]int, err error) {
	if err := s.Ingester.AssembleTraces(ctx); err != nil {
		return nil, nil, err
	}
	agents, err := s.store.ListAgents(ctx)
	if err != nil {
		return nil, nil, err
	}
	to := int64(store.MaxTime)
	if !q.To.IsZero() {
		to = q.To.UnixMilli()
	}
	var agentNames []string
	for _, a := range agents {
		agentNames = append(agentNames, a.Name)
		if q.Agent == "" || q.Agent == a.Name {
			windows = append(windows, store.Window{Agent: a.Name, From: q.From.UnixMilli(), To: to, RecordsOnly: true})
		}
	}
	if name := store.SanitizeName(q.Agent); name != "" && windows == nil {
		return nil, nil, problem.New(fmt.Sprintf("no agent %q has reported", name), problem.SuggestName(name, agentNames))
	}
	if len(windows) < 2 {
		return windows, nil, nil
	}
	variants, err := s.store.ListVariants(ctx)
	variantCounts = map[string]int{}
	for _, v := range variants {
		variantCounts[v.Name]++
	}
	for _, v := range variants {
		if variantCounts[v.Name] > 1 { // a variant that is already named AGENT/VARIANT is then ambiguous too
			variantCounts[store.SanitizeName(v.Agent+"/"+v.Name)] += 2
		}
	}
	return windows, variantCounts, err
}

// readWindows passes the run lines and records of windows to sink. It renames ambiguous variants to AGENT/VARIANT.
func (s *Service) readWindows(ctx context.Context, windows []store.Window, variantCounts map[string]int, sink evidence.Sink) error {
	for _, w := range windows {
		qualifyVariant := func(name *string) {
			if len(variantCounts) > 0 && variantCounts[store.SanitizeName(*name)] > 1 {
				*name = w.Agent + "/" + *name
			}
		}
		runLines, err := s.store.ListRunLines(ctx, w)
		if err != nil {
			return err
		}
		for _, line := range runLines {
			for i := range line.Variants {
				qualifyVariant(&line.Variants[i].Name)
			}
			if err := sink.Run(line, evidence.Origin{File: store.DefaultName}); err != nil {
				return err
			}
		}
		unsampledCount := 0
		if err := s.store.ScanRecords(ctx, w, func(run *store.Run, r *evidence.Record, origin evidence.Origin) error {
			qualifyVariant(&r.Variant)
			if run.Flags&store.Unsampled != 0 {
				unsampledCount++
			}
			return sink.Record(r, origin)
		}); err != nil {
			return err
		}
		if unsampledCount > 0 {
			sink.AddWarning(fmt.Sprintf("%s: %s outside the verified sample: they have no live verdict, and their cost counts", w.Agent, textfmt.Pluralize(unsampledCount, "run")))
		}
	}
	return nil
}
