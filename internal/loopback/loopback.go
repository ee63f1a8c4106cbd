// Package loopback protects servers that must be reachable only from the local machine.
package loopback

import (
	"net/http"
	"net/netip"
	"net/url"
	"strings"
)

// GuardHandler protects a server without authentication against cross-site requests and DNS rebinding.
// It responds with 403 if Host is not a loopback name, or if the request is cross-origin.
func GuardHandler(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case !IsLoopbackHost(r.Host):
			http.Error(w, "invalid Host header: expected localhost, 127.0.0.1 or [::1]", http.StatusForbidden)
		case !IsSameOrigin(r):
			http.Error(w, "cross-origin requests are not allowed", http.StatusForbidden)
		default:
			next.ServeHTTP(w, r)
		}
	})
}

// IsLoopbackHost reports whether host, with or without a port, is localhost or a loopback address. It performs no DNS lookup.
func IsLoopbackHost(host string) bool {
	name := (&url.URL{Host: host}).Hostname()
	address, err := netip.ParseAddr(name)
	return strings.EqualFold(name, "localhost") || err == nil && address.IsLoopback()
}

// IsSameOrigin reports whether r comes from the server's own pages, from a top-level navigation, or from
// a client that is not a browser.
func IsSameOrigin(r *http.Request) bool {
	if origin := r.Header.Get("Origin"); origin != "" {
		u, err := url.Parse(origin)
		return err == nil && strings.EqualFold(u.Host, r.Host)
	}
	site := r.Header.Get("Sec-Fetch-Site")
	isNavigation := r.Method == http.MethodGet && r.Header.Get("Sec-Fetch-Dest") == "document"
	return site == "" || site == "same-origin" || site == "none" || isNavigation
}
