package database

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/go-sql-driver/mysql"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/evigate/evigate/internal/config"
	"github.com/evigate/evigate/internal/problem"
)

// ParseSQLitePath returns the file path in text, the part of a URL after "sqlite:". It removes the slash before a
// Windows drive.
func ParseSQLitePath(text string) string {
	text = strings.TrimPrefix(text, "//")
	if rest, ok := strings.CutPrefix(text, "/"); ok && strings.HasSuffix(filepath.VolumeName(rest), ":") {
		return rest
	}
	return text
}

// OpenSQLite opens an existing file read-only. It disables double-quoted strings, with which a misspelled "column"
// would silently match no row.
func OpenSQLite(path string) (*sql.DB, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	u := url.URL{Scheme: "file", Path: "/" + strings.TrimPrefix(filepath.ToSlash(path), "/"), RawQuery: "mode=ro&_dqs=0"}
	return sql.Open("sqlite", u.String())
}

// newURLError returns the replacement for a parser's error, which may contain the password.
func newURLError(d Dialect) error {
	return problem.New("the database's URL cannot be read",
		"write it as "+string(d)+"://USER:${PASSWORD}@HOST:PORT/DATABASE, or percent-encode the reserved characters in its password")
}

// NormalizeServerURL expands the variables in rawURL and returns it in the driver's format. Where possible it splits
// off the user and password before expansion, so that those may contain any character.
func NormalizeServerURL(rawURL string, d Dialect) (string, error) {
	pattern := regexp.MustCompile(`^\s*[\w+]+://(?:([^/]*)@)?(.*?)\s*$`)
	parts := pattern.FindStringSubmatch(rawURL)
	expand := config.ExpandVariables
	if parts == nil || parts[1] == "" {
		expandedURL, err := expand(rawURL)
		if err != nil {
			return "", err
		}
		parts, expand = pattern.FindStringSubmatch(expandedURL), func(text string) (string, error) { return text, nil }
	}
	// An @ in an option or a slash in a password must not cause part of the password to be parsed as the host.
	if parts == nil || regexp.MustCompile(`\?\w+=`).MatchString(parts[1]) || regexp.MustCompile(`^[^=]*@|^[^?]*@`).MatchString(parts[2]) {
		return "", newURLError(d)
	}
	user, err := expand(parts[1])
	if err != nil {
		return "", err
	}
	if name, password, hasPassword := strings.Cut(user, ":"); hasPassword {
		user = url.UserPassword(decodePercent(name), decodePercent(password)).String() + "@"
	} else if user != "" {
		user = url.User(decodePercent(name)).String() + "@"
	}
	rest, err := expand(parts[2])
	return string(d) + "://" + user + rest, err
}

// decodePercent returns text without percent-encoding, or unchanged if its encoding is invalid.
func decodePercent(text string) string {
	if plain, err := url.PathUnescape(text); err == nil {
		return plain
	}
	return text
}

func newPostgresConnector(address string) (driver.Connector, error) {
	settings, err := pgx.ParseConfig(address)
	if missing, ok := errors.AsType[*fs.PathError](err); ok {
		return nil, problem.New(missing.Error(), "correct the file's path in the URL")
	} else if err != nil {
		return nil, newURLError(Postgres)
	}
	// A setup may have recreated the tables or terminated every session since the last trial. Therefore no statement is
	// cached, and a connection is pinged before each reuse.
	settings.DefaultQueryExecMode = pgx.QueryExecModeDescribeExec
	return stdlib.GetConnector(*settings, stdlib.OptionShouldPing(func(context.Context, stdlib.ShouldPingParams) bool { return true })), nil
}

// newMySQLConnector handles the options of MySQL's standard URLs and passes the others to the driver, which sets each
// unknown one as a session variable.
func newMySQLConnector(address string) (driver.Connector, error) {
	u, err := url.Parse(address)
	if err != nil {
		return nil, newURLError(MySQL)
	}
	options, err := url.ParseQuery(u.RawQuery)
	if err != nil || u.Fragment != "" {
		return nil, newURLError(MySQL)
	}
	popOption := func(names ...string) (value string) {
		for _, name := range names {
			value = cmp.Or(value, options.Get(name))
			options.Del(name)
		}
		return value
	}
	password, _ := u.User.Password()
	user, password := cmp.Or(popOption("user"), u.User.Username()), cmp.Or(popOption("password"), password)
	socket, caFile := popOption("socket", "unix_socket"), popOption("ssl-ca", "ssl_ca")
	mode := popOption("ssl-mode", "ssl_mode", "sslmode", "sslMode")
	if options.Has("strict") { // the driver panics
		return nil, problem.New("strict is not a connection option", "remove it from the URL")
	}
	settings, err := mysql.ParseDSN("/?" + strings.ReplaceAll(options.Encode(), "%2C", ","))
	if err != nil {
		return nil, problem.New("an option in the URL cannot be used: "+err.Error(), "correct it")
	}
	settings.User, settings.Passwd, settings.DBName = user, password, strings.TrimPrefix(u.Path, "/")
	settings.Addr, settings.TLS = u.Host, nil
	if socket != "" { // the driver's TLS configuration is for its default host
		settings.Net, settings.Addr = "unix", socket
	} else if u.Port() == "" && u.Host != "" {
		settings.Addr = strings.TrimSuffix(u.Host, ":") + ":3306"
	}
	if mode != "" || caFile != "" || settings.TLSConfig == "" && socket == "" {
		if err := configureMySQLTLS(settings, mode, caFile); err != nil {
			return nil, err
		}
	}
	settings.ParseTime, settings.Loc, settings.Logger = true, time.UTC, &mysql.NopLogger{}
	settings.MultiStatements, settings.InterpolateParams, settings.AllowAllFiles = false, false, false
	return mysql.NewConnector(settings)
}

// configureMySQLTLS applies mode, an ssl-mode of MySQL or PostgreSQL, and the CA certificates in caFile.
func configureMySQLTLS(settings *mysql.Config, mode, caFile string) error {
	names := map[string]string{
		"disabled": "false", "disable": "false", "": "preferred", "preferred": "preferred", "prefer": "preferred",
		"required": "skip-verify", "require": "skip-verify", "verify_ca": "true", "verify_identity": "true", "verify_full": "true",
	}
	mode = strings.ReplaceAll(strings.ToLower(mode), "-", "_")
	settings.TLSConfig = names[mode]
	if settings.TLSConfig == "" {
		return problem.New(fmt.Sprintf("the ssl-mode %q is unknown", mode), "write DISABLED, PREFERRED, REQUIRED, VERIFY_CA or VERIFY_IDENTITY")
	}
	settings.AllowFallbackToPlaintext = false // the driver enables it again for the mode preferred
	if caFile == "" || settings.TLSConfig == "false" {
		return nil
	}
	roots := x509.NewCertPool()
	if pem, _ := os.ReadFile(caFile); !roots.AppendCertsFromPEM(pem) {
		return problem.New(caFile+" cannot be read as certificates", "set ssl-ca to the absolute path of a PEM file")
	}
	settings.TLS = &tls.Config{RootCAs: roots}
	if mode == "verify_identity" || mode == "verify_full" {
		return nil
	}
	// A MySQL server's self-generated certificate has no host name, so only its chain is verified.
	settings.TLS.InsecureSkipVerify = true
	settings.TLS.VerifyConnection = func(state tls.ConnectionState) error {
		chain := x509.VerifyOptions{Roots: roots, Intermediates: x509.NewCertPool()}
		for _, certificate := range state.PeerCertificates[1:] {
			chain.Intermediates.AddCert(certificate)
		}
		_, err := state.PeerCertificates[0].Verify(chain)
		return err
	}
	return nil
}

// MaxConnections bounds the connections to one server, for any number of concurrent trials.
const MaxConnections = 16

// Pools maps the URL of each database server to its connection pool.
type Pools map[string]*sql.DB

// Open returns the pool for serverURL, and creates it on the first call. It does not connect.
func (p Pools) Open(serverURL string, dialect Dialect) (*sql.DB, error) {
	if db := p[serverURL]; db != nil {
		return db, nil
	}
	newConnector := newPostgresConnector
	if dialect == MySQL {
		newConnector = newMySQLConnector
	}
	connector, err := newConnector(serverURL)
	if err != nil {
		return nil, err
	}
	db := sql.OpenDB(connector)
	db.SetMaxOpenConns(MaxConnections)
	db.SetMaxIdleConns(MaxConnections)
	db.SetConnMaxIdleTime(time.Second) // an idle session would prevent a setup from dropping its database
	p[serverURL] = db
	return db, nil
}

// Close closes every pool.
func (p Pools) Close() (err error) {
	for _, db := range p {
		err = errors.Join(err, db.Close())
	}
	return err
}
