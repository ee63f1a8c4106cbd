package text

import (
	"fmt"
	"io"

	"github.com/charmbracelet/x/ansi"

	"github.com/evigate/evigate/internal/judge/calibrate"
	"github.com/evigate/evigate/internal/problem"
	"github.com/evigate/evigate/internal/report/content"
	"github.com/evigate/evigate/internal/textfmt"
)

// WriteCalibration writes each judge's agreement with the human labels.
func WriteCalibration(w io.Writer, result *calibrate.Result, terminal Terminal) error {
	p := &printer{Terminal: terminal}
	for _, judge := range result.Judges {
		report := content.NewJudgeReport(judge)
		p.endParagraph()
		p.printWrapped("", cell{report.Title, bold})
		for _, g := range report.Gates {
			trust := content.FormatTrust(g)
			p.printWrapped("  "+p.formatCell(cell{trust, verdictStyles[g.Result]}, len(trust)+2), cell{text: g.Reason})
			if g.Next != "" {
				p.printWrapped(repeatSpace(len(trust)+4), cell{g.Next, faint})
			}
		}
		p.printWithHeader(report.Agreement, nil, bold, nil, faint)
		for _, note := range report.Notes {
			p.printWrapped("  ", cell{note, faint})
		}
		p.printWithHeader(report.Confusion, faint)
		p.printDisagreements(judge.Disagreements)
	}
	return p.flush(w)
}

// printWithHeader prints rows, of which the first is the header. columnStyles apply to the first columns.
func (p *printer) printWithHeader(rows [][]string, columnStyles ...ansi.Style) {
	cells := make([][]cell, len(rows))
	for i, row := range rows {
		for column, text := range row {
			c := cell{text: text}
			if i == 0 {
				c.style = faint
			} else if column < len(columnStyles) {
				c.style = columnStyles[column]
			}
			cells[i] = append(cells[i], c)
		}
	}
	p.endParagraph()
	p.printGrid(2, maxWidth, cells)
}

func (p *printer) printDisagreements(disagreements []calibrate.Disagreement) {
	if len(disagreements) == 0 {
		return
	}
	p.endParagraph()
	p.printWrapped("  ", cell{textfmt.Pluralize(len(disagreements), "disagreement") + " to read, those that the judge overrated first:", bold})
	for _, d := range disagreements[:min(len(disagreements), content.MaxDisagreements)] {
		p.printWrapped("  ", cell{text: fmt.Sprintf("%s (%s): judge %s, people %s", d.Task, d.Where, d.Judge, d.Human)})
		for _, field := range [][2]string{{"asked", d.Question}, {"judge", d.Reason}, {"note", d.Note}, {"text", d.Text}} {
			p.printField("    "+p.formatCell(cell{field[0], faint}, 7), problem.TruncateText(field[1], 260))
		}
	}
	if omitted := len(disagreements) - content.MaxDisagreements; omitted > 0 {
		p.printWrapped("  ", cell{fmt.Sprintf("and %d more: --format json lists them all", omitted), faint})
	}
}
