package source

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/evigate/evigate/internal/config"
	"github.com/evigate/evigate/internal/problem"
	"github.com/evigate/evigate/internal/rule"
	"github.com/evigate/evigate/internal/suite"
	"github.com/evigate/evigate/internal/verify/source/database"
)

type httpReader struct {
	client          *http.Client
	url             *rule.Template
	headers         Headers
	verdictStatuses []int
}

func (c *Compiler) compileHTTP(spec *suite.HTTP, extraVariables []string) (reader, error) {
	if c.client == nil {
		transport := http.DefaultTransport.(*http.Transport).Clone()
		transport.MaxIdleConnsPerHost = database.MaxConnections
		// A redirect usually leads to a login page, whose status 200 is not the destination's.
		c.client = &http.Client{Transport: transport, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	}
	r := &httpReader{client: c.client, verdictStatuses: append([]int{http.StatusNotFound, http.StatusGone}, spec.Answers...)}
	fixed, _, templated := strings.Cut(spec.URL, "{{")
	fixed, err := config.ExpandVariables(fixed)
	if err != nil {
		return nil, problem.PrependPath(err, "url")
	}
	if u, err := url.Parse(fixed); err != nil || !IsHTTPURL(u) || templated && u.Path == "" && !strings.Contains(fixed, "?") {
		return nil, problem.PrependPath(problem.New("url is not an HTTP URL with a fixed host", "write one such as https://shop.example/refunds/{{ task.input.order }}"), "url")
	}
	r.url, err = compileExpandedTemplate(spec.URL, extraVariables)
	if err != nil {
		return nil, problem.PrependPath(err, "url")
	}
	r.headers, err = CompileHeaders(spec.Headers, extraVariables)
	return r, err
}

// IsHTTPURL reports whether u has the scheme http or https, and a host.
func IsHTTPURL(u *url.URL) bool { return (u.Scheme == "http" || u.Scheme == "https") && u.Host != "" }

// compileExpandedTemplate compiles text, and expands environment variables in its literal parts only.
func compileExpandedTemplate(text string, extraVariables []string) (*rule.Template, error) {
	t, err := rule.CompileTemplate(text, extraVariables...)
	if err != nil {
		return nil, err
	}
	return t.MapText(config.ExpandVariables)
}

// Headers contains a template for the value of each HTTP header.
type Headers map[string]*rule.Template

// CompileHeaders compiles spec. Its templates may use extraVariables and name environment variables.
func CompileHeaders(spec map[string]string, extraVariables []string) (Headers, error) {
	h := Headers{}
	for _, name := range slices.Sorted(maps.Keys(spec)) {
		var err error
		h[name], err = compileExpandedTemplate(spec[name], extraVariables)
		if err != nil {
			return nil, problem.PrependPath(err, "headers", name)
		}
	}
	return h, nil
}

// Render evaluates the headers for in.
func (h Headers) Render(in rule.Input) (http.Header, error) {
	header := http.Header{}
	for name, t := range h {
		value, err := t.Render(in, nil)
		if err != nil {
			return nil, err
		}
		header.Set(name, value)
	}
	return header, nil
}

func (r *httpReader) Uses(names ...string) bool {
	for _, t := range r.headers {
		if t.UsesVariable(names...) {
			return true
		}
	}
	return r.url.UsesVariable(names...)
}

func (r *httpReader) renderRequest(eval EvalContext) (string, http.Header, error) {
	var valueErr error
	target, err := r.url.Render(eval.Input, func(value string) string {
		if value == "" || value == "." || value == ".." { // these would request the collection, which always exists
			valueErr = fmt.Errorf("the value %q names nothing in a URL", value)
		}
		return rule.EscapeURL(value)
	})
	header, headerErr := r.headers.Render(eval.Input)
	return target, header, errors.Join(err, valueErr, headerErr)
}

func (r *httpReader) FormatQuery(eval EvalContext) (string, error) {
	target, header, err := r.renderRequest(eval)
	return target + rule.FormatJSON(header), err
}

func (r *httpReader) read(ctx context.Context, eval EvalContext) (*Reading, error) {
	target, header, err := r.renderRequest(eval)
	if err != nil {
		return nil, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, target, nil)
	if err != nil {
		return nil, errors.Unwrap(err) // without the URL, which may contain a secret
	}
	request.Header = header
	header.Add("Cache-Control", "no-cache")
	requestLine := "GET " + request.URL.Host + request.URL.EscapedPath()
	response, err := r.client.Do(request)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", requestLine, errors.Unwrap(err))
	}
	defer response.Body.Close()
	body, err := io.ReadAll(io.LimitReader(response.Body, MaxBytes+1))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", requestLine, err)
	}
	reading := &Reading{
		Status: response.StatusCode, Headers: map[string]string{}, Text: decodeText(body),
		IsTruncated: len(body) > MaxBytes, IsAbsent: response.StatusCode/100 != 2,
	}
	reading.Summary = fmt.Sprintf("%s gave %s with %s", requestLine, response.Status, QuoteText(*reading.Text))
	if reading.IsAbsent && !slices.Contains(r.verdictStatuses, reading.Status) {
		if reading.Status == http.StatusBadRequest || reading.Status == http.StatusUnprocessableEntity {
			return nil, InvalidValueError{errors.New(reading.Summary)}
		}
		return nil, errors.New(reading.Summary)
	}
	for name := range response.Header {
		reading.Headers[strings.ToLower(name)] = response.Header.Get(name)
	}
	return reading, nil
}
