package text

import (
	"cmp"
	"io"
	"strings"

	"github.com/charmbracelet/x/ansi"

	"github.com/evigate/evigate/gate"
	"github.com/evigate/evigate/internal/escape"
)

// Text is wrapped at maxWidth columns, or at the width of a narrower terminal, but not below minWidth.
const minWidth, maxWidth = 60, 100

// Terminal describes the destination of the text. The zero value is a file or a pipe.
type Terminal struct {
	Width  int
	Colour bool
}

// GetWrapWidth returns the width at which text is wrapped.
func (t Terminal) GetWrapWidth() int { return min(max(cmp.Or(t.Width, maxWidth), minWidth), maxWidth) }

var (
	bold  = ansi.Style{}.Bold()
	faint = ansi.Style{}.Faint()

	verdictStyles = map[gate.Verdict]ansi.Style{
		gate.Pass:         ansi.Style{}.Bold().ForegroundColor(ansi.Green),
		gate.Fail:         ansi.Style{}.Bold().ForegroundColor(ansi.Red),
		gate.Inconclusive: ansi.Style{}.Bold().ForegroundColor(ansi.Yellow),
	}
)

// cell is styled text. The printer escapes its control characters, so callers need not.
type cell struct {
	text  string
	style ansi.Style
}

func newVerdictCell(verdict gate.Verdict) cell { return cell{string(verdict), verdictStyles[verdict]} }

func (c cell) measureWidth() int { return ansi.StringWidth(escape.SanitizeLine(c.text)) }

// newIDCell truncates id to width columns in the middle, because long ids usually differ at their ends.
func newIDCell(id string, width int) cell {
	id = escape.SanitizeLine(id)
	if excess := ansi.StringWidth(id) - width; excess > 0 {
		id = ansi.Truncate(id, width/3, "") + ansi.TruncateLeft(id, width/3+excess+1, "…")
	}
	return cell{text: id}
}

func repeatSpace(count int) string { return strings.Repeat(" ", count) }

type printer struct {
	Terminal
	buffer strings.Builder
}

// flush writes the text to w, with exactly one trailing newline.
func (p *printer) flush(w io.Writer) error {
	_, err := io.WriteString(w, strings.TrimRight(p.buffer.String(), "\n")+"\n")
	return err
}

// formatCell escapes and styles c, and truncates or pads it to width columns.
func (p *printer) formatCell(c cell, width int) string {
	text := ansi.Truncate(escape.SanitizeLine(c.text), width, "…")
	padding := repeatSpace(max(width-ansi.StringWidth(text), 0))
	if p.Colour && len(c.style) > 0 && text != "" {
		text = c.style.Styled(text)
	}
	return text + padding
}

// printLine concatenates parts, which must already be escaped.
func (p *printer) printLine(parts ...string) {
	p.buffer.WriteString(strings.TrimRight(strings.Join(parts, ""), " "))
	p.buffer.WriteByte('\n')
}

// endParagraph prints a blank line, unless the text is empty or already ends with one.
func (p *printer) endParagraph() {
	if text := p.buffer.String(); text != "" && !strings.HasSuffix(text, "\n\n") {
		p.printLine()
	}
}

// printWrapped prints prefix, which must already be escaped, and then c with a hanging indent.
func (p *printer) printWrapped(prefix string, c cell) {
	indent := ansi.StringWidth(prefix)
	width := p.GetWrapWidth() - indent
	for line := range strings.SplitSeq(escape.WrapText(escape.SanitizeLine(c.text), width), "\n") {
		p.printLine(prefix, p.formatCell(cell{line, c.style}, min(ansi.StringWidth(line), width)))
		prefix = repeatSpace(indent)
	}
}

// printTable prints rows of numbers, and truncates the names in the first column so that the numbers fit.
func (p *printer) printTable(rows [][]cell) {
	const minNameWidth = 12
	nameWidth := p.computeNameWidth(rows)
	if nameWidth < minNameWidth { // the terminal wraps these lines in any case
		nameWidth += maxWidth - p.GetWrapWidth()
	}
	for _, row := range rows {
		if len(row) > 0 {
			row[0].text = newIDCell(row[0].text, max(nameWidth, minNameWidth)).text
		}
	}
	p.printGrid(0, maxWidth, rows)
}

// computeNameWidth returns the width that remains for the first column of rows.
func (p *printer) computeNameWidth(rows [][]cell) int {
	remaining := p.GetWrapWidth()
	for _, width := range measureColumns(rows)[1:] {
		remaining -= width + 2
	}
	return remaining
}

func measureColumns(rows [][]cell) (widths []int) {
	for _, row := range rows {
		for i, c := range row {
			if i == len(widths) {
				widths = append(widths, 0)
			}
			widths[i] = max(widths[i], c.measureWidth())
		}
	}
	return widths
}

// printGrid prints rows in aligned columns, truncated at lineWidth. Rows of numbers use maxWidth, so
// that a narrower terminal wraps the line and no number is lost.
func (p *printer) printGrid(indent, lineWidth int, rows [][]cell) {
	widths := measureColumns(rows)
	for _, row := range rows {
		parts, remaining := []string{repeatSpace(indent)}, lineWidth-indent
		for i, c := range row {
			if remaining > 0 {
				parts = append(parts, p.formatCell(c, min(widths[i], remaining)), "  ")
				remaining -= widths[i] + 2
			}
		}
		p.printLine(parts...)
	}
}
