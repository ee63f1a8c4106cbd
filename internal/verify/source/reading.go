package source

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/evigate/evigate/internal/problem"
	"github.com/evigate/evigate/internal/rule"
)

// MaxQuotedBytes is the most of a destination's content that a reason quotes.
const MaxQuotedBytes = 400

// Reading is the result of one query. Its JSON encoding is stored in baselines.
type Reading struct {
	Rows    Rows              `json:"rows,omitzero"`
	Files   map[string]string `json:"files,omitzero"` // content digests by path
	Text    *string           `json:"text,omitzero"`
	Status  int               `json:"status,omitzero"`
	Headers map[string]string `json:"headers,omitzero"`
	// IsTruncated is true if the content exceeds [MaxBytes].
	IsTruncated bool `json:"clipped,omitzero"`
	// IsAbsent is true for a negative result: a missing file, a 404 response or a command's failure code.
	IsAbsent bool `json:"absent,omitzero"`
	// Summary describes a reading that has neither Rows nor Files.
	Summary string `json:"summary,omitzero"`
}

// StoredReading is a baseline entry: a reading from before the agent, or the error of its query.
type StoredReading struct {
	Reading *Reading `json:"sight,omitzero"`
	Error   string   `json:"error,omitzero"`
}

// Rows is the result of an SQL query. Each element is a map[string]any.
type Rows []any

// UnmarshalJSON decodes numbers to the types that a query returns.
func (r *Rows) UnmarshalJSON(data []byte) error {
	value, err := rule.ParseJSON(data)
	*r, _ = value.([]any)
	return err
}

// IsNegative reports whether r shows absence. An HTTP error status does not, if expect tests the status itself.
func (r *Reading) IsNegative(expect *rule.Expr) bool {
	return r.IsAbsent && (r.Status == 0 || !expect.UsesVariable("status"))
}

// BuildVariables returns the expression variables of r. The variable json is defined only with parsesJSON.
func (r *Reading) BuildVariables(parsesJSON bool) map[string]any {
	variables := map[string]any{}
	if r.Rows != nil {
		variables["rows"] = []any(r.Rows)
	}
	if r.Files != nil {
		variables["files"] = r.ListPaths()
	}
	if r.Status != 0 {
		variables["status"], variables["headers"] = int64(r.Status), r.Headers
	}
	switch {
	case r.IsTruncated:
		err := fmt.Errorf("the text is over the limit of %d MiB", MaxBytes>>20)
		variables["text"], variables["json"] = err, err
	case r.Text != nil:
		variables["text"] = *r.Text
		if parsesJSON {
			value, err := rule.ParseJSON([]byte(*r.Text))
			if err != nil {
				value = InvalidJSONError{err}
			}
			variables["json"] = value
		}
	}
	return variables
}

// InvalidJSONError is the value of the variable json for a text that is not JSON.
type InvalidJSONError struct{ cause error }

func (e InvalidJSONError) Error() string { return "it is not JSON: " + e.cause.Error() }

// ListPaths returns the sorted keys of r.Files.
func (r *Reading) ListPaths() []any {
	paths := make([]any, 0, len(r.Files))
	for _, name := range slices.Sorted(maps.Keys(r.Files)) {
		paths = append(paths, name)
	}
	return paths
}

// String describes r for a reason.
func (r *Reading) String() string {
	switch {
	case r.Rows != nil:
		return "the query gave " + FormatItems(r.Rows, "row")
	case r.Files != nil:
		return "the workspace has " + FormatItems(r.ListPaths(), "matching file")
	default:
		return r.Summary
	}
}

// FormatItems returns the number of items with noun, followed by the first items.
func FormatItems(items []any, noun string) string {
	if len(items) == 0 {
		return "no " + noun + "s"
	}
	if len(items) > 1 {
		noun += "s"
	}
	texts := make([]string, min(len(items), 20))
	for i := range texts {
		texts[i] = rule.FormatJSON(items[i])
	}
	if len(texts) < len(items) {
		texts = append(texts, "…")
	}
	return fmt.Sprintf("%d %s: %s", len(items), noun, problem.TruncateText(strings.Join(texts, ", "), MaxQuotedBytes))
}

// QuoteText quotes the start of text. It truncates at a word boundary, because a partial secret would not be masked.
func QuoteText(text string) string {
	text = strings.TrimSpace(text)
	if len(text) > MaxQuotedBytes {
		text = problem.TruncateText(text, MaxQuotedBytes)
		text = text[:strings.LastIndexAny(text, " \t\n\",")+1] + "…"
	}
	return fmt.Sprintf("%q", text)
}

// JoinReasons joins a and b with a semicolon. Either may be empty.
func JoinReasons(a, b string) string {
	if a == "" || b == "" {
		return a + b
	}
	return a + "; " + b
}

func decodeText(data []byte) *string { return new(strings.TrimPrefix(string(data), "\ufeff")) }
