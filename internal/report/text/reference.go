package text

import (
	"fmt"
	"io"

	"github.com/evigate/evigate/internal/report/content"
	"github.com/evigate/evigate/internal/report/reference"
)

// WriteReference writes the metric reference.
func WriteReference(w io.Writer, entries []reference.Entry, terminal Terminal) error {
	p := &printer{Terminal: terminal}
	for i, entry := range entries {
		p.endParagraph()
		if i == 0 || entry.Family != entries[i-1].Family {
			p.printLine(content.Capitalize(string(entry.Family)))
			p.endParagraph()
		}
		title := entry.ID
		if entry.Group != "" {
			title += " (" + entry.Group + ")"
		}
		p.printWrapped("  ", cell{text: title})
		for _, field := range [][2]string{{"Question", entry.Question}, {"Formula", entry.Formula}, {"Blind spot", entry.BlindSpot}, {"Origin", entry.Origin}} {
			p.printField(fmt.Sprintf("    %-12s", field[0]), field[1])
		}
	}
	return p.flush(w)
}

// WriteMetricDocs writes the definitions of metrics.
func WriteMetricDocs(w io.Writer, docs []*reference.MetricDoc, terminal Terminal) error {
	const labelFormat = "  %-17s"
	p := &printer{Terminal: terminal}
	for _, doc := range docs {
		p.endParagraph()
		p.printField("", doc.Variant)
		for _, field := range doc.ListFields() {
			p.printField(fmt.Sprintf(labelFormat, field[0]), field[1])
		}
		p.endParagraph()
		p.printField(fmt.Sprintf(labelFormat, "Origin"), doc.Origin)
		if doc.Value != nil {
			for _, note := range doc.Value.Notes {
				p.printField(fmt.Sprintf(labelFormat, "Note"), note)
			}
		}
	}
	return p.flush(w)
}

// printField prints label and value, unless value is empty.
func (p *printer) printField(label, value string) {
	if value != "" {
		p.printWrapped(label, cell{text: value})
	}
}
