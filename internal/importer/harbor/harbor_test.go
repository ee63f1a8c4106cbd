package harbor_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/evigate/evigate/internal/importer/importertest"
)

func TestPerTrialSecretsAreMasked(t *testing.T) {
	var trials []string
	for i := range 300 {
		trials = append(trials, fmt.Sprintf(`{"task_name":"a","config":{"agent":{"env":{"API_KEY":"own-key-%03[1]d"}}},"exception_info":{"exception_message":"own-key-%03[1]d"}}`, i))
	}
	m, err := importertest.ReadBytes(t, []byte(`{"n_total_trials":300,"stats":{},"trial_results":[`+strings.Join(trials, ",")+`]}`))
	if lines := importertest.MarshalSorted(t, m, err); len(lines) != 300 || strings.Contains(strings.Join(lines, ""), "own-key") {
		t.Errorf("%d trials, the last %s", len(lines), lines[len(lines)-1])
	}
}
