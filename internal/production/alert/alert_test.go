package alert

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/evigate/evigate/internal/production/assess"
	"github.com/evigate/evigate/internal/production/settings"
	"github.com/evigate/evigate/internal/production/store"
	"github.com/evigate/evigate/internal/secret"
)

func TestIncidentIsDeliveredOnceAndClosesAfterDelay(t *testing.T) {
	var requestCount atomic.Int64
	webhook := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { requestCount.Add(1) }))
	defer webhook.Close()
	st, err := store.OpenSQLite(t.Context(), t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	defer st.Close()
	if err := st.Write(func(tx *store.Tx) error { tx.RegisterAgent("a"); return nil }); err != nil {
		t.Fatal(err)
	}
	m := &Manager{Store: st, Config: &settings.Config{Webhook: webhook.URL}, Masker: secret.New(), Log: func(string) {}}
	findings := []assess.Finding{{Name: "stuck", State: assess.Failing, Text: "<!here>"}, {Text: "no name, so no incident"}}
	closeDelay := closeAfterRefreshes * m.Config.GetRefreshInterval().Milliseconds()
	for _, step := range []struct {
		now            int64
		findings       []assess.Finding
		expectedClosed bool
	}{{1, findings, false}, {2, nil, false}, {3, findings, false}, {4 + closeDelay, nil, true}} {
		incidents, err := m.UpdateIncidents(t.Context(), &assess.Health{Name: "a", Signals: []assess.Signal{{Findings: step.findings}}}, step.now)
		if err := errors.Join(err, m.DeliverDueAlerts(t.Context())); err != nil {
			t.Fatal(err)
		}
		if len(incidents) != 1 || incidents[0].ClosedAt.IsZero() == step.expectedClosed || strings.Contains(incidents[0].Text, "<") || requestCount.Load() != 1 {
			t.Fatalf("at %d: incidents %+v, %d requests", step.now, incidents, requestCount.Load())
		}
	}
}
