package server

import (
	"crypto/sha256"
	"crypto/subtle"
	"fmt"
	"net/http"
	"strings"

	"github.com/evigate/evigate/internal/loopback"
	"github.com/evigate/evigate/internal/otlp/receiver"
	"github.com/evigate/evigate/internal/problem"
)

// The environment variables that contain the tokens. There are no flags, because other users can read a command line.
const (
	SendVariable    = "EVIGATE_SEND_TOKEN"
	ReadVariable    = "EVIGATE_READ_TOKEN"
	OperateVariable = "EVIGATE_OPERATE_TOKEN"
)

// Tokens authorize requests. With none, the server accepts only loopback hosts.
type Tokens struct {
	Send, Read string
	// Operate is optional. It permits reading and the actions on a run's page.
	Operate string
}

const minTokenLength = 16

// Validate returns an error if the tokens are insufficient for a server that listens on address.
func (t Tokens) Validate(address string) error {
	remedy := fmt.Sprintf("set %s and %s to two different secrets, as from: openssl rand -hex 24", SendVariable, ReadVariable)
	switch {
	case t == Tokens{} && loopback.IsLoopbackHost(address):
		return nil
	case t == Tokens{}:
		return problem.New(fmt.Sprintf("other machines can reach %s, so it needs tokens", address), remedy)
	case t.Send == "" || t.Read == "":
		return problem.New("there must be a token for sending and one for reading", remedy)
	case t.Send == t.Read || t.Operate == t.Send || t.Operate == t.Read:
		return problem.New("two of the tokens are the same, so one would have the other's permission", remedy)
	case len(t.Send) < minTokenLength || len(t.Read) < minTokenLength || t.Operate != "" && len(t.Operate) < minTokenLength:
		return problem.New(fmt.Sprintf("a token is shorter than %d characters", minTokenLength), remedy)
	}
	return nil
}

type permission int

const (
	permissionRead permission = iota
	permissionSend
	permissionOperate
)

const readyPath = "/healthz"

// isOTLP excludes the page of an agent whose name ends like an OTLP path.
func isOTLP(r *http.Request) bool {
	return receiver.IsOTLPRequest(r) && !strings.HasPrefix(r.URL.Path, "/agents/")
}

func getRequiredPermission(r *http.Request) permission {
	switch {
	case isOTLP(r):
		return permissionSend
	case r.Method == http.MethodGet || r.Method == http.MethodHead:
		return permissionRead
	case r.URL.Path == recordsPath:
		return permissionSend
	}
	return permissionOperate
}

// authorizeRequest returns the error with which to reject r, or nil.
func (t Tokens) authorizeRequest(w http.ResponseWriter, r *http.Request) *receiver.HTTPError {
	switch {
	case t == Tokens{} && !loopback.IsLoopbackHost(r.Host):
		return &receiver.HTTPError{Status: http.StatusForbidden, Message: "without tokens, this server answers only to localhost, 127.0.0.1 and [::1]"}
	case !loopback.IsSameOrigin(r):
		return &receiver.HTTPError{Status: http.StatusForbidden, Message: "this server does not answer requests from other sites"}
	case t == Tokens{} || r.URL.Path == readyPath && getRequiredPermission(r) == permissionRead:
		return nil
	}
	_, credential, basic := r.BasicAuth()
	if scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " "); !basic && strings.EqualFold(scheme, "bearer") {
		credential = strings.TrimSpace(token)
	}
	matchesToken := func(token string) bool {
		a, b := sha256.Sum256([]byte(credential)), sha256.Sum256([]byte(token))
		return subtle.ConstantTimeCompare(a[:], b[:]) == 1 && token != ""
	}
	granted, required := [...]bool{permissionRead: matchesToken(t.Read) || matchesToken(t.Operate), permissionSend: matchesToken(t.Send), permissionOperate: matchesToken(t.Operate)}, getRequiredPermission(r)
	if granted[required] {
		return nil
	}
	message := fmt.Sprintf("this needs the server's %s, as Authorization: Bearer TOKEN, or as the password in a browser",
		[...]string{permissionRead: ReadVariable, permissionSend: SendVariable, permissionOperate: OperateVariable}[required])
	// A browser prompts for another password only after a 401.
	if (granted[permissionRead] || granted[permissionSend]) && (!basic || t.Operate == "" && required == permissionOperate) {
		return &receiver.HTTPError{Status: http.StatusForbidden, Message: message}
	}
	w.Header().Set("WWW-Authenticate", `Basic realm="evigate", charset="UTF-8"`)
	return &receiver.HTTPError{Status: http.StatusUnauthorized, Message: message}
}
