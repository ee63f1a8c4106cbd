package agent

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptrace"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/evigate/evigate/internal/backoff"
	"github.com/evigate/evigate/internal/config"
	"github.com/evigate/evigate/internal/problem"
	"github.com/evigate/evigate/internal/rule"
	"github.com/evigate/evigate/internal/secret"
	"github.com/evigate/evigate/internal/suite"
	"github.com/evigate/evigate/internal/version"
)

// httpTransport calls an agent that is an HTTP service.
type httpTransport struct {
	method    string
	url       *rule.Template
	headers   map[string]*rule.Template
	body      any // JSON whose strings are templates; nil for the default request
	userAgent string
	transport *http.Transport
	secrets   []string
}

func newHTTPTransport(v *suite.Variant) (*httpTransport, []string, error) {
	s := &httpTransport{method: cmp.Or(strings.ToUpper(v.Method), http.MethodPost), headers: map[string]*rule.Template{}, userAgent: "evigate/" + version.String()}
	s.transport = http.DefaultTransport.(*http.Transport).Clone()
	s.transport.MaxIdleConns, s.transport.MaxIdleConnsPerHost = suite.MaxJobs, suite.MaxJobs
	// A request on a connection that the server is just closing would count as unanswered, so ours
	// are closed sooner than any usual server's.
	s.transport.IdleConnTimeout = 500 * time.Millisecond

	var err error
	if s.url, err = s.compileTemplate("", v.URL); err != nil {
		return nil, nil, problem.PrependPath(err, "url")
	}
	for name, value := range v.Headers {
		if name == "" || strings.ContainsFunc(name, func(r rune) bool { return r <= ' ' || r > '~' || r == ':' }) {
			return nil, nil, problem.PrependPath(problem.New(fmt.Sprintf("%q cannot name a header", name), "write Name: value"), "headers")
		}
		if s.headers[name], err = s.compileTemplate(name, value); err != nil {
			return nil, nil, problem.PrependPath(err, "headers", name)
		}
	}
	if v.Body != nil {
		decoder := json.NewDecoder(bytes.NewReader(v.Body))
		decoder.UseNumber()
		if err := decoder.Decode(&s.body); err != nil {
			return nil, nil, problem.PrependPath(err, "body")
		}
		if _, ok := s.body.(string); ok && !strings.HasPrefix(string(v.Body), `"{{`) {
			return nil, nil, problem.PrependPath(problem.New("the body is one piece of text", `write it as keys and values, as in {message: "{{ task.input }}"}`), "body")
		}
		if s.body, err = rule.MapLeaves(s.body, "", func(name, source string) (any, error) { return s.compileTemplate(name, source) }); err != nil {
			return nil, nil, problem.PrependPath(err, "body")
		}
	}
	return s, s.secrets, nil
}

// compileTemplate expands variables in the text around the expressions, never in their values, and collects the secrets.
func (s *httpTransport) compileTemplate(name, source string) (*rule.Template, error) {
	t, err := compileTemplate(source)
	if err != nil {
		return nil, err
	}
	return t.MapText(func(text string) (string, error) {
		text, err := config.ExpandVariables(text)
		s.secrets = append(s.secrets, secret.FindInSetting(name, text)...)
		return text, err
	})
}

func (s *httpTransport) buildRequest(ctx context.Context, r *Request) (*http.Request, error) {
	values := r.buildTemplateInput()
	address, err := s.url.Render(values, rule.EscapeURL)
	if err != nil {
		return nil, err
	}
	body, err := s.renderBody(r, values)
	if err != nil {
		return nil, err
	}
	req, err := http.NewRequestWithContext(ctx, s.method, address, bytes.NewReader(body))
	if err != nil || req.URL.Host == "" || req.URL.Scheme != "http" && req.URL.Scheme != "https" {
		return nil, problem.New("the url is not an HTTP address", "write it as http://HOST:PORT/PATH")
	}
	// With no way to read the body again, net/http cannot send the request a second time.
	req.GetBody = nil
	req.Header = http.Header{"Content-Type": {"application/json"}, "User-Agent": {s.userAgent}, "Evigate-Key": {r.Key}, "Evigate-Attempt": {strconv.Itoa(r.Attempt)}}
	if r.TraceParent != "" {
		req.Header.Set("Traceparent", r.TraceParent)
	}
	if password, ok := req.URL.User.Password(); ok {
		req.SetBasicAuth(req.URL.User.Username(), password)
	}
	for name, t := range s.headers {
		value, err := t.Render(values, nil)
		if err != nil {
			return nil, err
		}
		if value = strings.TrimSpace(value); strings.ContainsAny(value, "\r\n\x00") {
			return nil, problem.New(fmt.Sprintf("header %s would contain a line break", name), "send that text in the body")
		}
		req.Header.Set(name, value)
	}
	req.Host = cmp.Or(req.Header.Get("Host"), req.Host)
	return req, nil
}

func (s *httpTransport) renderBody(r *Request, values rule.Input) ([]byte, error) {
	if s.body == nil {
		return r.encodeJSON(), nil
	}
	return rule.EvaluateTemplatesToJSON(s.body, values)
}

func (s *httpTransport) validateRequest(r *Request) error {
	_, err := s.buildRequest(context.Background(), r)
	return err
}

func (s *httpTransport) sendRequest(ctx context.Context, r *Request) *Response {
	var connected atomic.Bool
	req, err := s.buildRequest(httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { connected.Store(true) }}), r)
	if err != nil {
		return &Response{Status: StatusRejected, Error: err.Error()}
	}
	newFailure := func(err error) *Response {
		if ctx.Err() != nil {
			err = context.Cause(ctx)
		} else if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			err = errors.New("the connection was closed")
		}
		if !connected.Load() {
			return &Response{Status: StatusRejected, Error: "the agent could not be reached: " + err.Error()}
		}
		return &Response{Status: StatusUnanswered, Error: "the request was sent and never answered: " + err.Error()}
	}
	httpResponse, err := s.transport.RoundTrip(req) // and no client, which would follow redirects
	if err != nil {
		return newFailure(err)
	}
	defer httpResponse.Body.Close()
	body, err := io.ReadAll(io.LimitReader(httpResponse.Body, MaxReplyBytes+1))
	if err != nil {
		return newFailure(err)
	}
	response := &Response{body: body[:min(len(body), MaxReplyBytes)], IsTruncated: len(body) > MaxReplyBytes}
	if httpResponse.StatusCode/100 == 2 {
		response.Status = StatusSucceeded
		return response
	}
	response.Error = strings.TrimSuffix("the agent answered "+httpResponse.Status+": "+formatExcerpt(body), ": ")
	switch httpResponse.StatusCode {
	case http.StatusTooManyRequests, http.StatusServiceUnavailable:
		response.Status, response.RetryAfter = StatusRejected, backoff.ParseRetryAfter(httpResponse.Header, time.Now())
	case http.StatusBadGateway, http.StatusGatewayTimeout: // a gateway failed, and the agent behind it may still be running
		response.Status = StatusUnanswered
	}
	return response
}
