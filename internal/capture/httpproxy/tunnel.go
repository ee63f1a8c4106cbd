package httpproxy

import (
	"bufio"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
)

// serveTunnel answers a CONNECT request for address.
func (p *Proxy) serveTunnel(w http.ResponseWriter, r *http.Request, address string) {
	server, serverReader, err := p.dialTunnel(r.Context(), address)
	if err != nil {
		http.Error(w, fmt.Sprintf("evigate: cannot connect to %s: %v", address, err), http.StatusBadGateway)
		return
	}
	defer server.Close()
	client, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return
	}
	defer client.Close()
	defer context.AfterFunc(p.server.BaseContext(nil), func() { server.Close() })()
	if _, err := io.WriteString(client, "HTTP/1.1 200 Connection established\r\n\r\n"); err != nil {
		return
	}
	go func() {
		_, _ = io.Copy(server, buffered.Reader)                   // the server sees the stream end
		_ = server.(interface{ CloseWrite() error }).CloseWrite() // as both TCP and TLS connections can
	}()
	_, _ = io.Copy(client, serverReader) // the client sees the connection close
}

// dialTunnel connects to address, through the upstream proxy if there is one. The data must be read from reader.
func (p *Proxy) dialTunnel(ctx context.Context, address string) (conn net.Conn, reader io.Reader, err error) {
	upstream, err := p.transport.Proxy(&http.Request{URL: &url.URL{Scheme: "https", Host: address}})
	switch {
	case err != nil:
		return nil, nil, err
	case upstream == nil:
		conn, err = new(net.Dialer).DialContext(ctx, "tcp", address)
		return conn, conn, err
	case upstream.Scheme == "http":
		conn, err = new(net.Dialer).DialContext(ctx, "tcp", net.JoinHostPort(upstream.Hostname(), getPort(upstream)))
	case upstream.Scheme == "https":
		conn, err = new(tls.Dialer).DialContext(ctx, "tcp", net.JoinHostPort(upstream.Hostname(), getPort(upstream)))
	default:
		err = fmt.Errorf("the upstream proxy has scheme %q, expected http or https", upstream.Scheme)
	}
	if err != nil {
		return nil, nil, err
	}
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	reader, err = requestTunnel(conn, upstream.User, address)
	if err != nil {
		conn.Close()
	}
	return conn, reader, err
}

// requestTunnel asks the upstream proxy at the other end of conn to connect to address.
func requestTunnel(conn net.Conn, user *url.Userinfo, address string) (io.Reader, error) {
	request := &http.Request{Method: http.MethodConnect, URL: &url.URL{Opaque: address}, Host: address, Header: http.Header{}}
	if user != nil {
		password, _ := user.Password()
		request.Header.Set("Proxy-Authorization", formatBasicAuth(user.Username(), password))
	}
	if err := request.Write(conn); err != nil {
		return nil, err
	}
	reader := bufio.NewReader(conn)
	response, err := http.ReadResponse(reader, request) //nolint:bodyclose // the body is the tunnel
	if err != nil {
		return nil, err
	}
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("the upstream proxy answered %s", response.Status)
	}
	return reader, nil
}
