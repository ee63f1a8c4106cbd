package app

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"os"

	"github.com/evigate/evigate/internal/loopback"
	"github.com/evigate/evigate/internal/problem"
	"github.com/evigate/evigate/internal/production"
	"github.com/evigate/evigate/internal/production/server"
	"github.com/evigate/evigate/internal/production/settings"
	"github.com/evigate/evigate/internal/production/store"
)

// The defaults of evigate serve.
const (
	// DefaultServeAddress is the default endpoint of OpenTelemetry's HTTP exporters.
	DefaultServeAddress = "127.0.0.1:4318"
	DefaultDataDir      = "evigate-data"
)

// ServeRequest configures the production server.
type ServeRequest struct {
	Settings *settings.Config
	Address  string
	// DataDir is the directory of a SQLite database, and DatabaseURL is a PostgreSQL URL. At most one may be set.
	DataDir, DatabaseURL string
	TLS                  server.TLS
	Tokens               server.Tokens
	// Log must be safe for concurrent use.
	Log func(string)
	// OnReady is called with the server's URL once it is listening.
	OnReady func(url string)
}

// Serve runs the production server until ctx ends.
func Serve(ctx context.Context, r ServeRequest) error {
	if err := r.validate(); err != nil {
		return err
	}
	profiles, err := r.Settings.LoadProfiles(ctx)
	if err != nil {
		return err
	}
	defer profiles.Close()
	listener, err := net.Listen("tcp", r.Address)
	if err != nil {
		return fmt.Errorf("%w; set --listen to another HOST:PORT", err)
	}
	defer listener.Close()
	openStore, location := store.OpenSQLite, cmp.Or(r.DataDir, DefaultDataDir)
	if r.DatabaseURL != "" {
		openStore, location = store.OpenPostgres, r.DatabaseURL
	}
	st, err := openStore(ctx, location)
	if err != nil {
		return err
	}
	defer st.Close()
	serverURL := r.formatURL(listener)
	r.Settings.URL = cmp.Or(r.Settings.URL, serverURL)
	service, err := production.New(r.Settings, profiles, st, r.Log)
	if err != nil {
		return err
	}
	r.OnReady(serverURL)
	if r.TLS == (server.TLS{}) && !loopback.IsLoopbackHost(r.Address) {
		r.Log("tokens and evidence cross the network unencrypted; use --tls-cert, or a proxy that terminates TLS")
	}
	return server.New(service, r.Tokens, r.Log).Serve(ctx, listener, r.TLS)
}

func (r *ServeRequest) validate() error {
	if _, _, err := net.SplitHostPort(r.Address); err != nil {
		return problem.New(fmt.Sprintf("invalid --listen address %q", r.Address), "write HOST:PORT, such as "+DefaultServeAddress)
	}
	if r.DataDir != "" && r.DatabaseURL != "" {
		return problem.New("--data and --database are both set", "use --data for SQLite, or --database for PostgreSQL")
	}
	if r.TLS != (server.TLS{}) {
		if _, err := tls.LoadX509KeyPair(r.TLS.Certificate, r.TLS.Key); err != nil {
			return problem.New("cannot load the certificate: "+err.Error(), "set --tls-cert and --tls-key to a PEM file each")
		}
	}
	return r.Tokens.Validate(r.Address)
}

func (r *ServeRequest) formatURL(listener net.Listener) string {
	host, port, _ := net.SplitHostPort(listener.Addr().String()) // a TCP address is always valid
	if net.ParseIP(host).IsUnspecified() {
		name, _ := os.Hostname()
		host = cmp.Or(name, "localhost")
	}
	if r.TLS != (server.TLS{}) {
		return "https://" + net.JoinHostPort(host, port)
	}
	return "http://" + net.JoinHostPort(host, port)
}
