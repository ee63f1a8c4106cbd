package text_test

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/charmbracelet/x/ansi"

	"github.com/evigate/evigate/gate"
	"github.com/evigate/evigate/internal/app/analysis"
	"github.com/evigate/evigate/internal/report/text"
)

func loadResult(t *testing.T) *gate.Result {
	t.Helper()
	result, err := analysis.Gate(t.Context(), analysis.Request{Paths: []string{"../testdata/refunds.jsonl"}, By: []string{"half"}})
	if err != nil {
		t.Fatal(err)
	}
	return result
}

// requireInOrder fails unless output matches each of patterns after the match of the previous one.
func requireInOrder(t *testing.T, output string, patterns ...string) {
	t.Helper()
	remaining := output
	for _, pattern := range patterns {
		location := regexp.MustCompile(pattern).FindStringIndex(remaining)
		if location == nil {
			t.Fatalf("expected a match of %q in order, in:\n%s", pattern, output)
		}
		remaining = remaining[location[1]:]
	}
}

func TestWritePrintsVerdictMetricsSlicesAndGatesInOrder(t *testing.T) {
	var output strings.Builder
	if err := text.Write(&output, loadResult(t), text.Terminal{}, nil, "runs/today"); err != nil {
		t.Fatal(err)
	}
	requireInOrder(t, output.String(), `^FAIL  v2 must not ship: `, `t03 trial 1 +one refund: paid another order\n`, `Next +\S`,
		`v1 \(baseline\) +v2\n`, `Task success +91\.7% .* 11/12 .* 9/10\n`, `half=h0 `, `half=h1 `, `v2 against v1: `,
		`Gate for v2  fail\n`, `2 veto +fail +`, `See the trials: evigate view runs/today\n$`)
}

func TestColourAddsOnlyEscapeSequences(t *testing.T) {
	var plain, coloured strings.Builder
	result := loadResult(t)
	err := errors.Join(text.Write(&plain, result, text.Terminal{}, nil, ""), text.Write(&coloured, result, text.Terminal{Colour: true}, nil, ""))
	if err != nil {
		t.Fatal(err)
	}
	if strings.Contains(plain.String(), "\x1b") || coloured.String() == plain.String() || ansi.Strip(coloured.String()) != plain.String() {
		t.Errorf("without colour:\n%s\nwith colour:\n%q", &plain, &coloured)
	}
}

func TestComparisonFitsTerminalWidth(t *testing.T) {
	var rows strings.Builder
	for i := range 180 {
		variant, state := []string{"old", "new"}[i%2], []string{"verified", "failed"}[i%2*(i/2%2)]
		fmt.Fprintf(&rows, `{"variant":%q,"task":"t%d","claim":"done","outcome":{"state":%q},"cost":{"usd":%v}}`+"\n", variant, i/6, state, 0.01*float64(i%7+1))
	}
	result, err := analysis.Report(t.Context(), analysis.Request{Paths: []string{"-"}, Stdin: strings.NewReader(rows.String()), Baseline: "old"})
	if err != nil {
		t.Fatal(err)
	}
	for width, header := range map[int]string{80: `Before +After +Change +95% interval\n`, 100: `Baseline +Candidate +Change +95% interval +Tasks\n`} {
		var output strings.Builder
		if err := text.WriteComparisons(&output, result, text.Terminal{Width: width}, nil); err != nil {
			t.Fatal(err)
		}
		requireInOrder(t, output.String(), header, `Task success +100% +50.0% +-50.0 pt .* worse\n`)
		if line := regexp.MustCompile(fmt.Sprintf(".{%d,}", width+1)).FindString(output.String()); line != "" {
			t.Errorf("line exceeds %d columns: %s", width, line)
		}
	}
}
