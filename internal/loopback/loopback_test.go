package loopback_test

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/evigate/evigate/internal/loopback"
)

func TestGuardHandlerRejectsForeignHostsAndOrigins(t *testing.T) {
	guarded := loopback.GuardHandler(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	for _, c := range []struct {
		host, header, value string
		expected            int
	}{
		{"127.0.0.1:80", "", "", 200},
		{"LocalHost", "", "", 200},
		{"[::1]:80", "Origin", "http://[::1]:80", 200},
		{"localhost:80", "Sec-Fetch-Site", "same-origin", 200},
		{"other.example", "", "", 403},
		{"localhost.other.example:80", "", "", 403},
		{"0.0.0.0:80", "", "", 403},
		{"localhost:80", "Origin", "http://other.example", 403},
		{"localhost:80", "Origin", "http://localhost:81", 403},
		{"localhost:80", "Origin", "null", 403},
		{"localhost:80", "Sec-Fetch-Site", "cross-site", 403},
	} {
		r, w := httptest.NewRequest(http.MethodGet, "/", nil), httptest.NewRecorder()
		r.Host = c.host
		r.Header.Set(c.header, c.value)
		guarded.ServeHTTP(w, r)
		if w.Code != c.expected {
			t.Errorf("%+v: got %d", c, w.Code)
		}
	}
}
