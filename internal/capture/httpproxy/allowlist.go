package httpproxy

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/evigate/evigate/internal/problem"
)

// HostPattern is one entry of an [Allowlist].
type HostPattern struct {
	// Host is in lower case. A leading "*." stands for any subdomain.
	Host string
	// Port is empty for any port.
	Port string
}

// ParseHostPattern reads HOST, *.DOMAIN, either of them with :PORT, or a URL, which stands for its host and port.
func ParseHostPattern(text string) (HostPattern, error) {
	hasScheme := strings.Contains(text, "://")
	source := text
	if !hasScheme {
		source = "//" + text
	}
	parsed, err := url.Parse(source)
	if err != nil || parsed.Hostname() == "" || strings.Contains(strings.TrimPrefix(parsed.Host, "*."), "*") || !hasScheme && parsed.Host != text {
		return HostPattern{}, problem.New(fmt.Sprintf("invalid host %q", text), "write HOST, HOST:PORT or *.DOMAIN, as in pypi.org")
	}
	pattern := HostPattern{Host: normalizeHost(parsed.Hostname()), Port: parsed.Port()}
	if hasScheme {
		pattern.Port = getPort(parsed)
	}
	return pattern, nil
}

// IsLoopback reports whether the pattern names this machine.
func (p HostPattern) IsLoopback() bool {
	address, _ := netip.ParseAddr(p.Host)
	return p.Host == "localhost" || address.IsLoopback()
}

// Allowlist lists the destinations that a proxy connects to.
type Allowlist []HostPattern

// Contains reports whether a pattern matches host and port.
func (a Allowlist) Contains(host, port string) bool {
	host = normalizeHost(host)
	return slices.ContainsFunc(a, func(pattern HostPattern) bool {
		suffix, isWildcard := strings.CutPrefix(pattern.Host, "*")
		return cmp.Or(pattern.Port, port) == port && (host == pattern.Host || isWildcard && strings.HasSuffix(host, suffix))
	})
}

// ListLoopbackAddresses returns the HOST:PORT of each pattern for a port of this machine. Clients reach those
// without a proxy.
func (a Allowlist) ListLoopbackAddresses() (addresses []string) {
	for _, pattern := range a {
		if pattern.IsLoopback() && pattern.Port != "" {
			addresses = append(addresses, net.JoinHostPort(pattern.Host, pattern.Port))
		}
	}
	return addresses
}

func normalizeHost(host string) string { return strings.TrimSuffix(strings.ToLower(host), ".") }
