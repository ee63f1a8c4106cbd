// Package report is the registry of output formats. Each format is a subpackage that renders a
// [gate.Result] and computes nothing.
package report

import (
	"encoding/json"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"

	"github.com/evigate/evigate/gate"
	"github.com/evigate/evigate/internal/catalog"
	"github.com/evigate/evigate/internal/explore/archive"
	"github.com/evigate/evigate/internal/judge/calibrate"
	"github.com/evigate/evigate/internal/problem"
	"github.com/evigate/evigate/internal/report/html"
	"github.com/evigate/evigate/internal/report/junit"
	"github.com/evigate/evigate/internal/report/markdown"
	"github.com/evigate/evigate/internal/report/text"
)

// Options control the presentation. They never change a value or the verdict.
type Options struct {
	// Families lists the metric families to show in addition to the default metrics.
	Families []catalog.Family
	// Comparison puts the comparisons before each variant's metrics.
	Comparison bool
	// Terminal is the destination of the text format.
	Terminal text.Terminal
	// Paths, if not empty, contains the shell-quoted input paths for the command that the text format suggests.
	Paths string
	// Records loads the complete records for the trial pages of the HTML format. It may be nil.
	Records func(archive.Options) *archive.Archive
}

// Format is an output format.
type Format struct {
	Name       string
	Extensions []string
	Write      func(w io.Writer, result *gate.Result, options Options) error
}

// formats is the registry. The first format is the default.
var formats = []Format{
	{"text", []string{".txt"}, writeText},
	{"json", []string{".json"}, func(w io.Writer, r *gate.Result, _ Options) error { return WriteJSON(w, r) }},
	{"markdown", []string{".md", ".markdown"}, func(w io.Writer, r *gate.Result, o Options) error {
		return markdown.Write(w, r, o.Families, o.Comparison)
	}},
	{"html", []string{".html", ".htm"}, WriteHTML},
	{"junit", []string{".xml"}, func(w io.Writer, r *gate.Result, _ Options) error { return junit.Write(w, r) }},
}

// ListFormatNames returns the names of the formats, the default first.
func ListFormatNames() []string {
	var names []string
	for _, format := range formats {
		names = append(names, format.Name)
	}
	return names
}

// GetFormat returns the format with the specified name, ignoring case.
func GetFormat(name string) (Format, error) {
	if i := slices.Index(ListFormatNames(), strings.ToLower(name)); i >= 0 {
		return formats[i], nil
	}
	return Format{}, problem.New(fmt.Sprintf("unknown format %q", name), "use one of "+strings.Join(ListFormatNames(), ", "))
}

// GetFormatByExtension returns the format for the file extension of path.
func GetFormatByExtension(path string) (Format, error) {
	for _, format := range formats {
		if slices.Contains(format.Extensions, strings.ToLower(filepath.Ext(path))) {
			return format, nil
		}
	}
	return Format{}, problem.New(fmt.Sprintf("the extension of %q matches no format", path), "write FORMAT=FILE, as in json="+path)
}

// WriteJSON writes value as indented JSON. Equal values produce the same bytes.
func WriteJSON(w io.Writer, value any) error {
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	return encoder.Encode(value)
}

func writeText(w io.Writer, result *gate.Result, o Options) error {
	if o.Comparison {
		return text.WriteComparisons(w, result, o.Terminal, o.Families)
	}
	return text.Write(w, result, o.Terminal, o.Families, o.Paths)
}

// WriteHTML writes result in the HTML format.
func WriteHTML(w io.Writer, result *gate.Result, o Options) error {
	return html.Write(w, result, o.Records, o.Comparison)
}

// WriteCalibration writes each judge's agreement with the human labels in the specified format.
func WriteCalibration(w io.Writer, format Format, result *calibrate.Result, terminal text.Terminal) error {
	switch format.Name {
	case "json":
		return WriteJSON(w, result)
	case "markdown":
		return markdown.WriteCalibration(w, result)
	case "html":
		return html.WriteCalibration(w, result)
	case "junit":
		return junit.WriteCalibration(w, result)
	}
	return text.WriteCalibration(w, result, terminal)
}
