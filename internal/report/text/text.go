// Package text renders results for a terminal or a log.
package text

import (
	"io"
	"slices"
	"strings"

	"github.com/evigate/evigate/gate"
	"github.com/evigate/evigate/internal/catalog"
	"github.com/evigate/evigate/internal/report/content"
	"github.com/evigate/evigate/internal/textfmt"
	"github.com/evigate/evigate/metric"
)

// Write writes result, with the diagnostics of families. If quotedPaths is not empty, the text ends
// with a suggested command on those paths.
func Write(w io.Writer, result *gate.Result, terminal Terminal, families []catalog.Family, quotedPaths string) error {
	p := &printer{Terminal: terminal}
	p.printVerdict(result)
	for _, line := range content.ListBrokenTasks(result) {
		p.printWrapped("", cell{line, verdictStyles[gate.Fail]})
	}
	p.endParagraph()
	p.printMetrics(result.Variants, families)
	for _, variant := range result.Variants {
		p.printSlices(variant)
	}
	for _, comparison := range result.Comparisons {
		p.printComparisonSummary(comparison, nil, "  ")
	}
	for _, variant := range result.Variants {
		switch isDeciding := variant == result.Deciding(); {
		case result.Verdict == "":
			p.printFindings(variant, len(result.Variants) > 1)
		case variant.Verdict == gate.Pass && !isDeciding:
			p.printGateTitle(variant, "at all five stages")
			p.printUnmeasured(variant)
		case variant.Verdict != "":
			p.printGates(variant, !isDeciding)
		}
	}
	p.endParagraph()
	if result.Verdict == "" {
		for _, line := range content.GroupUnmeasured(result.Variants, "Not measured: %s", "Not measured in %[2]s: %[1]s") {
			p.printWrapped("", cell{text: line})
		}
	}
	if quotedPaths != "" {
		p.printHints(result, families, quotedPaths)
	}
	return p.flush(w)
}

// printHints suggests the next commands. They are not wrapped, so that they can be copied.
func (p *printer) printHints(result *gate.Result, families []catalog.Family, quotedPaths string) {
	printHint := func(purpose, command string) {
		p.printLine(p.formatCell(cell{purpose, faint}, len(purpose)+1), "evigate ", command)
	}
	p.endParagraph()
	if result.Verdict == "" {
		if len(families) == 0 {
			printHint("Every metric: ", "report "+quotedPaths+" --family all")
		}
		printHint("For a verdict:", "gate "+quotedPaths+" --min task_success=0.80")
	} else if blocker := result.Deciding().Blocker(); blocker != nil && blocker.Trials != nil {
		printHint("See the trials:", "view "+quotedPaths)
	}
}

// printVerdict prints the verdict with the first blocking gate, or with the scope of a pass.
func (p *printer) printVerdict(result *gate.Result) {
	variant := result.Deciding()
	if variant == nil {
		return
	}
	indent := len(result.Verdict) + 2
	prefix := p.formatCell(cell{strings.ToUpper(string(result.Verdict)), verdictStyles[result.Verdict]}, indent)
	title, reason := content.DescribeVerdict(result)
	if blocker := variant.Blocker(); blocker != nil {
		p.printWrapped(prefix, cell{title + ": " + reason, bold})
		p.printTrials(indent, blocker.Trials, 3)
		if blocker.Next != "" {
			p.printWrapped(p.formatCell(cell{"Next", bold}, indent), cell{text: blocker.Next})
		}
	} else {
		p.printWrapped(prefix, cell{title, bold})
		if unmeasured := content.FormatUnmeasured(variant); unmeasured != "" {
			p.printWrapped(repeatSpace(indent), cell{text: "within what was measured, which leaves out " + unmeasured})
		}
		if slices.ContainsFunc(variant.Gates, func(g *gate.Gate) bool { return g.Stage == gate.Targets && g.NotMeasured }) {
			p.printWrapped(repeatSpace(indent), cell{text: "The policy sets no target, so this says nothing of how often it succeeds."})
		}
	}
	p.endParagraph()
}

// printTrials prints at most limit trials. Only the first reason is wrapped; the others are truncated.
func (p *printer) printTrials(indent int, trials *metric.Examples, limit int) {
	if trials == nil {
		return
	}
	shown := trials.First[:min(len(trials.First), limit)]
	nameWidth := 0
	for _, trial := range shown {
		nameWidth = max(nameWidth, min(cell{text: trial.String()}.measureWidth(), p.GetWrapWidth()/2-2))
	}
	for i, trial := range shown {
		prefix := repeatSpace(indent) + p.formatCell(newIDCell(trial.String(), nameWidth), nameWidth) + "  "
		if i == 0 {
			p.printWrapped(prefix, cell{trial.Reason, faint})
		} else {
			p.printLine(prefix, p.formatCell(cell{trial.Reason, faint}, p.GetWrapWidth()-indent-nameWidth-2))
		}
	}
	if omitted := trials.Count - len(shown); omitted > 0 {
		p.printWrapped(repeatSpace(indent), cell{"and " + textfmt.FormatCount(omitted) + " more", faint})
	}
}

func (p *printer) printGateTitle(variant *gate.Variant, suffix string) {
	p.endParagraph()
	title := cell{"Gate for " + variant.Name, bold}
	p.printLine(p.formatCell(title, min(title.measureWidth(), p.GetWrapWidth()-40)), "  ", p.formatCell(newVerdictCell(variant.Verdict), len(variant.Verdict)), " ", suffix)
}

// printGates prints every stage. describeBlocker adds the trials and the advice of the blocking gate,
// which printVerdict has already printed for the deciding variant.
func (p *printer) printGates(variant *gate.Variant, describeBlocker bool) {
	const stageWidth, resultWidth = 12, 14
	const indent = 2 + stageWidth + resultWidth
	p.printGateTitle(variant, "")
	inDiagnostics := false
	var lastTrial metric.Example
	for i, g := range variant.Gates {
		stage := content.FormatStage(g.Stage)
		if i > 0 && variant.Gates[i-1].Stage == g.Stage {
			stage = ""
		}
		if g.NotMeasured && stage == "" {
			continue
		}
		if g.Diagnostic && !inDiagnostics {
			p.printLine("  ", p.formatCell(cell{"blocked above: the stages below are diagnostic", faint}, minWidth))
			inDiagnostics = true
		}
		result, reason := newVerdictCell(g.Result), cell{text: g.Reason}
		if g.NotMeasured {
			result, reason = cell{"–", faint}, cell{g.Reason, faint}
		}
		p.printWrapped("  "+p.formatCell(cell{text: stage}, stageWidth)+p.formatCell(result, resultWidth), reason)
		isBlocker := g == variant.Blocker()
		if g.Trials != nil && (describeBlocker || !isBlocker) && content.FormatTrialReason(g.Trials.First[0]) != content.FormatTrialReason(lastTrial) {
			lastTrial = g.Trials.First[0]
			p.printLine(repeatSpace(indent), p.formatCell(cell{content.FormatTrialReason(lastTrial), faint}, p.GetWrapWidth()-indent))
		}
		if describeBlocker && isBlocker && g.Next != "" {
			p.printWrapped(repeatSpace(indent), cell{text: "Next: " + g.Next})
		}
	}
	if variant.Verdict != gate.Pass {
		p.printUnmeasured(variant)
	}
}

// printFindings prints the trials that would block a gate, for a result without a verdict.
func (p *printer) printFindings(variant *gate.Variant, includeName bool) {
	p.endParagraph()
	if variant.Stopped != nil {
		p.printWrapped("", cell{text: content.FormatStopNote(variant)})
	}
	for _, kind := range content.BlockingFindings {
		if trials := variant.Findings[kind.String()]; trials != nil {
			title := content.FormatFindingTitle(kind)
			if includeName {
				title += " in " + variant.Name
			}
			p.printWrapped("", cell{title, bold})
			p.printTrials(2, trials, 2)
		}
	}
}

func (p *printer) printUnmeasured(variant *gate.Variant) {
	if unmeasured := content.FormatUnmeasured(variant); unmeasured != "" {
		p.printWrapped("  ", cell{"Not measured: " + unmeasured, faint})
	}
}
