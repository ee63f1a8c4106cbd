// Package httpproxy is a forward proxy on loopback for one execution. It relays traffic unread to the hosts of
// an allowlist, and records the hosts that it refused.
package httpproxy

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/subtle"
	"encoding/base64"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"slices"
	"sync"
)

// maxDeniedHosts bounds the result of [Proxy.Close].
const maxDeniedHosts = 20

// proxyUser is the user name in a proxy's URL.
const proxyUser = "evigate"

// Config describes a [Proxy].
type Config struct {
	Allowlist Allowlist
	// SelectUpstream returns the proxy through which this machine reaches a request's URL, or nil for none.
	// It is [http.ProxyFromEnvironment] when absent.
	SelectUpstream func(*http.Request) (*url.URL, error)
}

// Proxy serves the clients that present its credential, until it is closed.
type Proxy struct {
	allowlist Allowlist
	address   string
	password  string
	server    *http.Server
	transport *http.Transport
	cancel    context.CancelFunc

	mu          sync.Mutex
	deniedHosts []string
}

// Start starts a proxy on a free port of loopback.
func Start(config Config) (*Proxy, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(context.Background())
	p := &Proxy{allowlist: config.Allowlist, address: listener.Addr().String(), password: rand.Text(), cancel: cancel}
	p.transport = &http.Transport{Proxy: http.ProxyFromEnvironment, DisableCompression: true}
	if config.SelectUpstream != nil {
		p.transport.Proxy = config.SelectUpstream
	}
	p.server = &http.Server{Handler: http.HandlerFunc(p.serveRequest), BaseContext: func(net.Listener) context.Context { return ctx }, ErrorLog: discardLog}
	go p.server.Serve(listener) //nolint:errcheck // it returns ErrServerClosed
	return p, nil
}

var discardLog = log.New(io.Discard, "", 0)

// GetAddress returns the proxy's IP:PORT.
func (p *Proxy) GetAddress() string { return p.address }

// GetEnv returns the NAME=value pairs that send a client's requests to the proxy, except those to loopback.
func (p *Proxy) GetEnv() []string {
	proxyURL, bypassed := (&url.URL{Scheme: "http", User: url.UserPassword(proxyUser, p.password), Host: p.address}).String(), "localhost,127.0.0.1,::1"
	return []string{
		"HTTP_PROXY=" + proxyURL, "http_proxy=" + proxyURL, "HTTPS_PROXY=" + proxyURL, "https_proxy=" + proxyURL, "ALL_PROXY=", "all_proxy=",
		"NO_PROXY=" + bypassed, "no_proxy=" + bypassed, "NODE_USE_ENV_PROXY=1",
	}
}

// Close ends every connection, and returns the distinct HOST:PORT values that the allowlist refused.
func (p *Proxy) Close() (deniedHosts []string) {
	p.cancel()
	_ = p.server.Close() // the listener is closed in any case
	p.transport.CloseIdleConnections()
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.deniedHosts)
}

func (p *Proxy) serveRequest(w http.ResponseWriter, r *http.Request) {
	if subtle.ConstantTimeCompare([]byte(r.Header.Get("Proxy-Authorization")), []byte(formatBasicAuth(proxyUser, p.password))) != 1 {
		w.Header().Set("Proxy-Authenticate", `Basic realm="evigate"`)
		http.Error(w, "evigate: the proxy requires the credential in HTTPS_PROXY", http.StatusProxyAuthRequired)
		return
	}
	host, port := r.URL.Hostname(), getPort(r.URL)
	address := net.JoinHostPort(host, port)
	switch {
	case !p.allowlist.Contains(host, port):
		p.recordDenial(address)
		http.Error(w, fmt.Sprintf("evigate: the sandbox does not allow %s; add it to sandbox.allow_hosts", address), http.StatusForbidden)
	case r.Method == http.MethodConnect:
		p.serveTunnel(w, r, address)
	default:
		relay := httputil.ReverseProxy{
			Rewrite:   func(request *httputil.ProxyRequest) { request.Out.URL.RawQuery = r.URL.RawQuery },
			Transport: p.transport, FlushInterval: -1, ErrorLog: discardLog,
		}
		relay.ServeHTTP(w, r)
	}
}

func (p *Proxy) recordDenial(address string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.deniedHosts) < maxDeniedHosts && !slices.Contains(p.deniedHosts, address) {
		p.deniedHosts = append(p.deniedHosts, address)
	}
}

// getPort returns the port of u, or the default of its scheme.
func getPort(u *url.URL) string {
	if u.Scheme == "http" {
		return cmp.Or(u.Port(), "80")
	}
	return cmp.Or(u.Port(), "443")
}

func formatBasicAuth(user, password string) string {
	return "Basic " + base64.StdEncoding.EncodeToString([]byte(user+":"+password))
}
