// Package swebench imports the run reports and per-instance results of SWE-bench.
package swebench

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/importer/format"
	"github.com/evigate/evigate/internal/importer/source"
	"github.com/evigate/evigate/internal/jsonscan"
	"github.com/evigate/evigate/internal/problem"
)

// Format is the input format of this package.
type Format struct{}

// Name implements [format.Format].
func (Format) Name() string { return "SWE-bench" }

// Detect matches a run report, a list of resolved instances or per-instance results.
func (Format) Detect(s *source.File) bool {
	signature := s.Signature
	byInstance := signature.Kind == '{' && strings.IndexByte("tfn", signature.Keys[signature.FirstKey+".resolved"]) >= 0 // true, false or null
	return isRunReport(s) || isResolvedList(s) || byInstance || signature.HasAll("instance_id", "resolved")
}

// OwnsSibling matches a leaderboard's scores.json.
func (Format) OwnsSibling(_ *source.File, sibling string) bool { return sibling == "scores.json" }

func isRunReport(s *source.File) bool {
	return s.Signature.IsObjectWith("resolved_ids", "unresolved_ids")
}

func isResolvedList(s *source.File) bool {
	return s.Signature.Keys["resolved"] == '[' && s.Signature.HasAny("no_generation", "no_logs", "generated")
}

// runReport is the harness's final report, MODEL.RUN.json.
type runReport struct {
	Total      int      `json:"total_instances"`
	Count      *int     `json:"resolved_instances"`
	Resolved   []string `json:"resolved_ids"`
	Unresolved []string `json:"unresolved_ids"`
	EmptyPatch []string `json:"empty_patch_ids"`
	Errors     []string `json:"error_ids"`
	Completed  []string `json:"completed_ids"`
}

// instanceResult is one instance's result, from the harness's logs or from a leaderboard.
type instanceResult struct {
	ID       jsonscan.Text `json:"instance_id"`
	Resolved *bool         `json:"resolved"`
	Cost     *float64      `json:"cost"`
	Calls    *int          `json:"api_calls"`
	Applied  *bool         `json:"patch_successfully_applied"`
}

func (Format) Read(session *format.Session, files []*source.File) error {
	reported := map[string]bool{}
	for _, s := range files {
		if isRunReport(s) {
			reported[s.GetBaseName()] = true
		}
	}
	started := map[string]int{} // instance count by log directory
	return format.ReadEach(session, files, func(session *format.Session, s *source.File) error {
		if isResolvedList(s) {
			return problem.New("this SWE-bench list names the resolved instances but not the failed ones, so it gives no rate",
				"use the harness's report, or a file with a result for each instance")
		}
		if s.GetBaseName() == "report" && s.GetDirectoryName(0) == s.Signature.FirstKey { // RUN/MODEL/INSTANCE/report.json
			name, dir := s.GetDirectoryName(1)+"."+s.GetDirectoryName(2), filepath.Join(s.Name, "..", "..")
			if reported[name] {
				return nil
			}
			if started[dir] == 0 {
				entries, _ := os.ReadDir(dir) // on error the planned count is unknown
				started[dir] = len(slices.DeleteFunc(entries, func(e os.DirEntry) bool { return !e.IsDir() }))
			}
			return readInstances(session, s, evidence.Record{Run: format.HashStrings(source.ResolvePath(dir)), Variant: name, Planned: started[dir]}, new(format.VerdictCounts))
		}
		run, err := s.ComputeDigest()
		variant := getVariantName(s)
		if err != nil || session.IsDuplicateRun(s, variant+run) {
			return err
		}
		if isRunReport(s) {
			return readRunReport(session, s, run, variant)
		}
		var t format.VerdictCounts
		err = readInstances(session, s, evidence.Record{Run: run, Variant: variant}, &t)
		t.WarnDifferences(session, s, "SWE-bench", nil)
		return err
	})
}

// getVariantName returns the file's base name, or for a leaderboard's fixed file names, the agent's directory name.
func getVariantName(s *source.File) string {
	switch base := s.GetBaseName(); {
	case !slices.Contains([]string{"swe-bench", "swe-bench-multimodal", "per_instance_details"}, base):
		return base
	case s.GetDirectoryName(0) == "instance_results":
		return s.GetDirectoryName(1)
	default:
		return s.GetDirectoryName(0)
	}
}

func newRecord(common evidence.Record, id string, state evidence.State, reason string) *evidence.Record {
	r := &common
	r.Task, r.Outcome = id, &evidence.Outcome{State: state, Grader: "swe-bench", Reason: reason}
	if i := strings.LastIndexByte(id, '-'); i > 0 && strings.Contains(id[:i], "__") {
		r.Tags = map[string]string{"repo": strings.Replace(id[:i], "__", "/", 1)}
	}
	return r
}

func readRunReport(session *format.Session, s *source.File, run, variant string) error {
	var report runReport
	if err := s.DecodeJSON(&report); err != nil {
		return err
	}
	common := evidence.Record{Run: run, Variant: variant, Planned: report.Total}
	var t format.VerdictCounts
	listed := map[string]bool{}
	for _, list := range []struct {
		ids    []string
		state  evidence.State
		status evidence.Status
		reason string
	}{ // if lists overlap, the worse verdict applies
		{report.Unresolved, evidence.Failed, "", "the patch did not resolve the issue"},
		{report.EmptyPatch, evidence.Failed, "", "the patch is empty"},
		{report.Errors, evidence.Unavailable, evidence.InfraError, "the harness could not evaluate the patch"},
		{report.Resolved, evidence.Verified, "", ""},
		{report.Completed, evidence.Unavailable, "", "the report gives no verdict"},
	} {
		for _, id := range list.ids {
			if listed[id] {
				continue
			}
			listed[id] = true
			r := newRecord(common, id, list.state, list.reason)
			if list.status != "" {
				r.Status, r.Error, r.Outcome = list.status, list.reason, nil
			}
			t.AddRecord(r)
			if err := session.EmitRecord(r, s, 0); err != nil {
				return err
			}
		}
	}
	if t.Trials == 0 {
		return session.ReportEmptyLog(s.Name, run, variant, report.Total, "no instance was evaluated")
	}
	missing := max(report.Total-t.Trials, 0)
	t.Trials, t.Unscored = t.Trials+missing, t.Unscored+missing
	var recorded *float64
	if report.Count != nil {
		recorded = new(float64(*report.Count) / float64(t.Trials))
	}
	t.WarnDifferences(session, s, "SWE-bench", recorded)
	return nil
}

// readInstances reads an object keyed by instance ID, or rows with an instance_id.
func readInstances(session *format.Session, s *source.File, common evidence.Record, t *format.VerdictCounts) error {
	emit := func(p jsonscan.Value, id string) error {
		var row instanceResult
		if err := p.Decode(&row); err != nil {
			return err
		}
		state, reason := format.ToState(row.Resolved), ""
		switch {
		case state == evidence.Unavailable:
			reason = "the file gives no verdict"
		case state == evidence.Failed && row.Applied != nil && !*row.Applied:
			reason = "the patch did not apply"
		case state == evidence.Failed:
			reason = "the patch did not resolve the issue"
		}
		r := newRecord(common, cmp.Or(id, string(row.ID)), state, reason)
		r.Cost, r.Steps = format.NewEstimatedCost(row.Cost, true), row.Calls
		t.AddRecord(r)
		return session.EmitRecord(r, s, p.Line)
	}
	return s.ScanJSON(func(sc *jsonscan.Scanner) error {
		if s.Signature.HasAll("instance_id") {
			return sc.ReadRows(func(p jsonscan.Value) error { return emit(p, "") })
		}
		return sc.VisitMembers(func(id string) error { return sc.VisitValue(func(p jsonscan.Value) error { return emit(p, id) }) })
	})
}
