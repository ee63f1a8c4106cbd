package mcp

import (
	"context"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/evigate/evigate/evidence"
)

func TestOnlyAnAcceptedMessageShowsRecording(t *testing.T) {
	const initialize = `{"jsonrpc": "2.0", "id": 1, "method": "initialize"}`
	for _, c := range []struct {
		name, method, body string
		serverStatus       int
		expectedRecorded   bool
	}{
		{"probe", http.MethodGet, "", http.StatusOK, false},
		{"rejected message", http.MethodPost, initialize, http.StatusUnauthorized, false},
		{"accepted message", http.MethodPost, initialize, http.StatusOK, true},
	} {
		t.Run(c.name, func(t *testing.T) {
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				writeResponse(w, c.serverStatus, []byte(`{"jsonrpc": "2.0", "id": 1, "result": {}}`))
			}))
			defer server.Close()
			proxy, err := Start(Config{Servers: []Server{{Name: "shop", URL: server.URL}}, Intercept: func(context.Context, evidence.ToolCall, int, int) Action { return Action{} }})
			if err != nil {
				t.Fatal(err)
			}
			defer proxy.Close()
			request, err := http.NewRequestWithContext(t.Context(), c.method, proxy.URLs()["shop"], strings.NewReader(c.body))
			if err != nil {
				t.Fatal(err)
			}
			response, err := http.DefaultClient.Do(request)
			if err != nil {
				t.Fatal(err)
			}
			defer response.Body.Close()
			if recorded := proxy.Stop(context.Background(), time.Now()).Calls != nil; recorded != c.expectedRecorded {
				t.Errorf("expected recorded %v, got %v", c.expectedRecorded, recorded)
			}
		})
	}
}
