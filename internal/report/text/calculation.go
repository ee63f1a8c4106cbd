package text

import (
	"io"

	"github.com/evigate/evigate/internal/calc"
)

// WriteCalculation writes the result of a calculator.
func WriteCalculation(w io.Writer, result *calc.Result, terminal Terminal) error {
	var quantityRows, optionRows [][]cell
	for _, q := range result.Quantities {
		if q.Label != "" {
			quantityRows = append(quantityRows, []cell{{text: q.Label}, {text: q.String()}, {text: q.Remark}})
		}
	}
	for i, option := range result.Options {
		var header, row []cell
		for _, q := range option {
			if q.Label != "" {
				header, row = append(header, cell{text: q.Label}), append(row, cell{text: q.String()})
			}
		}
		if i == 0 {
			optionRows = append(optionRows, header)
		}
		optionRows = append(optionRows, row)
	}
	p := &printer{Terminal: terminal}
	p.printWrapped("", cell{text: result.Title})
	for _, rows := range [][][]cell{optionRows, quantityRows} {
		p.endParagraph()
		p.printGrid(2, maxWidth, rows)
	}
	for _, note := range result.Notes {
		p.endParagraph()
		p.printWrapped("", cell{text: note})
	}
	return p.flush(w)
}
