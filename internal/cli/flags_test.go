package cli

import (
	"math"
	"strconv"
	"strings"
	"testing"

	"github.com/evigate/evigate/internal/app"
)

// FuzzFlagValues requires that an accepted flag value parses to the same value after formatting.
func FuzzFlagValues(f *testing.F) {
	for _, seed := range []string{"task_success[a=b]=80%", " cost_per_success = $0.60", "task=case, id,outcome=ok", "json=a=b.txt", "out.HTML", "1e-3"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, value string) {
		gates, _ := parseThresholds([]string{value}, nil)
		for id, threshold := range gates {
			reparsed, err := parseThresholds(nil, []string{id + "=" + strconv.FormatFloat(*threshold.Min, 'g', -1, 64)})
			if err != nil || id == "" || *reparsed[id].Max != *threshold.Min && !math.IsNaN(*threshold.Min) {
				t.Errorf("--min parsed as %q and %v, and then %v, %v", id, *threshold.Min, reparsed, err)
			}
		}
		var fraction *float64
		if (numberValue{&fraction, true}).Set(value) == nil && !(0 <= *fraction && *fraction <= 1) {
			t.Errorf("the fraction is %v", *fraction)
		}
		if fields := (fieldMap{}); fields.Set(value) == nil {
			for field, name := range fields {
				if field == "" || field != strings.ToLower(field) || name == "" {
					t.Errorf("--map parsed as %q=%q", field, name)
				}
			}
		}
		if files, err := app.ParseOutputFiles([]string{value}); err == nil {
			name, path := files[0].Format.Name, files[0].Path
			if reparsed, err := app.ParseOutputFiles([]string{name + "=" + path}); err != nil || reparsed[0].Format.Name != name || reparsed[0].Path != path {
				t.Errorf("--output parsed as %s in %q, and then as %v, %v", name, path, reparsed, err)
			}
		}
	})
}
