package database

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"net"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/go-sql-driver/mysql"
)

func requireNoError(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
func TestMySQLCertificateVerification(t *testing.T) {
	server := httptest.NewTLSServer(nil)
	defer server.Close()
	caFile := filepath.Join(t.TempDir(), "ca.pem")
	requireNoError(t, os.WriteFile(caFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}), 0o600))
	for mode, accepted := range map[string]bool{"VERIFY_CA": true, "": true, "VERIFY_IDENTITY": false} {
		settings := mysql.NewConfig()
		requireNoError(t, configureMySQLTLS(settings, mode, caFile))
		settings.TLS.ServerName = "db.invalid"
		conn, err := net.Dial("tcp", server.Listener.Addr().String())
		requireNoError(t, err)
		if err := tls.Client(conn, settings.TLS).Handshake(); (err == nil) != accepted || settings.AllowFallbackToPlaintext {
			t.Errorf("mode %q and a certificate for another host: %v", mode, err)
		}
		if verify := settings.TLS.VerifyConnection; verify != nil {
			forged := *server.Certificate()
			forged.Raw, forged.Signature = []byte("other"), []byte("other")
			if verify(tls.ConnectionState{PeerCertificates: []*x509.Certificate{&forged}}) == nil {
				t.Errorf("mode %q takes a certificate that the authority did not sign", mode)
			}
		}
		_ = conn.Close()
	}
}

// FuzzServerURL asserts that a password from a variable is preserved and affects no other part of the URL.
func FuzzServerURL(f *testing.F) {
	f.Add("12/a@b:c#d?e f&g")
	f.Add("${HOME}@[::1]:1/\n")
	f.Fuzz(func(t *testing.T, password string) {
		if password == "" || strings.Contains(password, "\x00") {
			return
		}
		t.Setenv("SHOP_PASSWORD", password)
		address, err := NormalizeServerURL("mysql://app:${SHOP_PASSWORD}@db:5/shop", MySQL)
		requireNoError(t, err)
		u, err := url.Parse(address)
		requireNoError(t, err)
		if actual, _ := u.User.Password(); actual != decodePercent(password) || u.Host+u.Path+u.RawQuery != "db:5/shop" || u.User.Username() != "app" {
			t.Errorf("%q gave %s", password, u)
		}
	})
}

// FuzzStatement asserts that quoted text never hides or adds a placeholder, and that placeholder offsets are correct.
func FuzzStatement(f *testing.F) {
	for _, seed := range []string{"select ?, '?' -- ?\n, ?", `select "a\" /* ? `, "select $$?$$, $1, e'\\'', [?];;"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		for _, d := range []Dialect{SQLite, Postgres, MySQL} {
			s := scanStatement(text, d)
			for _, m := range s.placeholders {
				if !strings.ContainsAny(text[m.start:m.start+1], "?$") || strings.Trim(text[m.start+1:m.end], "0123456789") != "" {
					t.Errorf("%q in %q is no mark", text[m.start:m.end], text)
				}
			}
			if sent, placeholders, err := s.prepareText(d, len(s.placeholders)); err == nil && len(placeholders) > 0 && len(scanStatement(sent, d).placeholders) != len(s.placeholders) {
				t.Errorf("%q is sent as %q", text, sent)
			}
			literal := strings.ReplaceAll(text, "'", "''")
			if d == MySQL {
				literal = strings.ReplaceAll(literal, `\`, `\\`)
			}
			if s := scanStatement("select '"+literal+"', ?", d); len(s.placeholders) != 1 || len(s.words) != 1 || s.hasSeveralStatements {
				t.Errorf("the text %q shows through its quotes: %+v", text, s)
			}
		}
	})
}
