package httpproxy

import (
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"testing"
)

func parseAllowlist(t *testing.T, entries ...string) (allowlist Allowlist) {
	t.Helper()
	for _, entry := range entries {
		pattern, err := ParseHostPattern(entry)
		if err != nil {
			t.Fatal(err)
		}
		allowlist = append(allowlist, pattern)
	}
	return allowlist
}

func TestAllowlistMatchesWholeLabelsAndPorts(t *testing.T) {
	allowlist := parseAllowlist(t, "Index.test", "*.files.test", "https://api.test/v1", "localhost:9000", "[::1]:9001")
	for address, expected := range map[string]bool{
		"index.test 443": true, "INDEX.test. 8080": true, "a.index.test 443": false, "myindex.test 443": false, "a.b.files.test 80": true,
		"files.test 443": false, "myfiles.test 443": false, "api.test 443": true, "api.test 80": false, "localhost 9001": false,
	} {
		if host, port, _ := strings.Cut(address, " "); allowlist.Contains(host, port) != expected {
			t.Errorf("Contains(%s) is %t", address, !expected)
		}
	}
	if addresses := allowlist.ListLoopbackAddresses(); !slices.Equal(addresses, []string{"localhost:9000", "[::1]:9001"}) {
		t.Errorf("the loopback addresses are %v", addresses)
	}
	for _, text := range []string{"", "*", "a.*.test", "a.test/path", "a.test:port", "a b", "user@a.test"} {
		if pattern, err := ParseHostPattern(text); err == nil {
			t.Errorf("%q was read as %+v, expected an error", text, pattern)
		}
	}
}

// startProxy starts a proxy for allowedURL that connects through upstream, or directly if that is nil.
func startProxy(t *testing.T, allowedURL string, upstream *url.URL) (*Proxy, *url.URL) {
	t.Helper()
	proxy, err := Start(Config{Allowlist: parseAllowlist(t, allowedURL), SelectUpstream: http.ProxyURL(upstream)})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { proxy.Close() })
	proxyURL, err := url.Parse(strings.TrimPrefix(proxy.GetEnv()[0], "HTTP_PROXY="))
	if err != nil {
		t.Fatal(err)
	}
	return proxy, proxyURL
}

// fetchThroughProxy returns the body of the response from server, or "" if the request fails.
func fetchThroughProxy(server *httptest.Server, proxyURL *url.URL) string {
	transport := server.Client().Transport.(*http.Transport).Clone()
	transport.Proxy, transport.DisableKeepAlives = http.ProxyURL(proxyURL), true
	response, err := (&http.Client{Transport: transport}).Get(server.URL + "/?a=1;b")
	if err != nil {
		return ""
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(response.Body)
	if response.StatusCode != http.StatusOK {
		return ""
	}
	return string(body)
}

func TestProxyRelaysOnlyAllowedHostsForItsOwnClients(t *testing.T) {
	echoRequest := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.WriteString(w, r.URL.RawQuery+r.Header.Get("Proxy-Authorization"))
	})
	for name, newServer := range map[string]func(http.Handler) *httptest.Server{"http": httptest.NewServer, "https": httptest.NewTLSServer} {
		t.Run(name, func(t *testing.T) {
			allowed, denied := newServer(echoRequest), newServer(echoRequest)
			defer allowed.Close()
			defer denied.Close()
			upstream, upstreamURL := startProxy(t, allowed.URL, nil)
			proxy, proxyURL := startProxy(t, allowed.URL, upstreamURL)
			if body := fetchThroughProxy(allowed, proxyURL); body != "a=1;b" {
				t.Errorf("the allowed server answered %q, expected the query alone", body)
			}
			if body := fetchThroughProxy(denied, proxyURL); body != "" {
				t.Errorf("the denied server answered %q", body)
			}
			if body := fetchThroughProxy(allowed, &url.URL{Scheme: "http", Host: proxy.GetAddress()}); body != "" {
				t.Errorf("a client with no credential received %q", body)
			}
			upstream.Close()
			if body := fetchThroughProxy(allowed, proxyURL); body != "" {
				t.Errorf("the proxy bypassed its upstream and received %q", body)
			}
			if hosts := proxy.Close(); !slices.Equal(hosts, []string{denied.Listener.Addr().String()}) {
				t.Errorf("the denied hosts are %v", hosts)
			}
		})
	}
}
