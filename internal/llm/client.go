package llm

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"html"
	"io"
	"maps"
	"math/rand/v2"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/evigate/evigate/internal/backoff"
	"github.com/evigate/evigate/internal/llm/wire"
	"github.com/evigate/evigate/internal/problem"
	"github.com/evigate/evigate/internal/version"
)

const (
	maxResponseBytes = 8 << 20
	// After this many consecutive failed calls, a call is not retried until one succeeds, so that an outage does not
	// delay every call by its full backoff.
	circuitBreakerThreshold = 8
)

// client calls one model. It is safe for concurrent use.
type client struct {
	config              Config
	codec               wire.Codec
	endpoint, apiKey    string
	http                *http.Client
	slots               *semaphore.Weighted
	consecutiveFailures atomic.Int64
	sleep               func(context.Context, time.Duration) error
}

// newClient returns a client for a resolved configuration. It opens no connection.
func newClient(c Config) (*client, error) {
	apiKey := strings.TrimSpace(os.Getenv(c.KeyEnv))
	if c.KeyEnv != "" && apiKey == "" {
		return nil, problem.PrependPath(problem.New("the environment variable "+c.KeyEnv+" is not set", "set it to the API key"), "key_env")
	}
	c.Concurrency, c.MaxTokens = cmp.Or(c.Concurrency, defaultConcurrency), cmp.Or(c.MaxTokens, defaultMaxTokens)
	c.Retries = cmp.Or(c.Retries, new(defaultRetries))
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.MaxIdleConns, transport.MaxIdleConnsPerHost = c.Concurrency, c.Concurrency
	return &client{
		config: c, codec: codecs[c.API], endpoint: c.buildEndpoint(), apiKey: apiKey, slots: semaphore.NewWeighted(int64(c.Concurrency)), sleep: backoff.Sleep,
		http: &http.Client{
			Transport:     transport,
			Timeout:       c.Timeout.GetOrDefault(defaultTimeout),
			CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		},
	}, nil
}

// requestCompletion sends r with the configured model and token limit, and retries transient errors. A refusal and a
// truncated reply are errors; the response then has its model and usage, but no text.
func (c *client) requestCompletion(ctx context.Context, r wire.Request) (wire.Response, error) {
	r.Model, r.MaxTokens = c.config.Model, c.config.MaxTokens
	if !c.config.isStructured() {
		r.Schema = nil
	}
	header := http.Header{"Content-Type": {"application/json"}, "User-Agent": {"evigate/" + version.String()}}
	if c.apiKey != "" {
		header.Set("Authorization", "Bearer "+c.apiKey)
	}
	fields := c.codec.EncodeRequest(r, header)
	mergeOptions(fields, c.config.Options)
	body, err := json.Marshal(fields)
	if err != nil {
		return wire.Response{}, err
	}
	// A call retains its slot during backoff, so a rate limit slows every caller.
	if err := c.slots.Acquire(ctx, 1); err != nil {
		return wire.Response{}, err
	}
	defer c.slots.Release(1)
	responseBody, err := c.postWithRetries(ctx, header, body)
	if err != nil {
		c.consecutiveFailures.Add(1)
		return wire.Response{}, c.maskAPIKey(err)
	}
	c.consecutiveFailures.Store(0)
	response, err := c.codec.DecodeResponse(responseBody)
	response.Model = cmp.Or(problem.TruncateText(response.Model, 200), c.config.Model)
	if response.Usage != nil {
		response.Usage.Model = response.Model
	}
	if err == nil {
		err = validateResponse(&r, &response)
	}
	if err != nil {
		response.Text = ""
	}
	return response, c.maskAPIKey(err)
}

// validateResponse returns an error unless response is a complete reply to all of r.
func validateResponse(r *wire.Request, response *wire.Response) error {
	switch {
	case response.Stop == wire.StopTokenLimit:
		return errors.New("the model's reply was truncated; raise its max_tokens, or use a model with a longer context")
	case response.Stop == wire.StopRefusal:
		return fmt.Errorf("the model refused: %s", cmp.Or(response.StopDetail, "no explanation"))
	case response.Stop != wire.StopComplete:
		return fmt.Errorf("the reply ended early (stop reason %q)", response.StopDetail)
	case strings.TrimSpace(response.Text) == "":
		return errors.New("the model's reply is empty")
	case response.Usage == nil:
		return nil
	}
	// Some servers, such as Ollama, silently truncate a prompt to their context size. The only evidence is the input
	// token count, because a word needs at least about one token. A count below minContextSize is not evidence: it
	// comes from a mock server, or excludes cached tokens.
	const minContextSize = 1000
	tokenCount, wordCount := *response.Usage.Input, len(strings.Fields(r.System))
	for _, m := range r.Messages {
		wordCount += len(strings.Fields(m.Content))
	}
	if tokenCount >= minContextSize && tokenCount < wordCount*3/4 {
		return fmt.Errorf("the server read only %d tokens of a prompt of %d words, so it truncated the prompt; increase the model's context size", tokenCount, wordCount)
	}
	return nil
}

// mergeOptions adds options to fields. A null removes a field, and objects are merged one level deep.
func mergeOptions(fields, options map[string]any) {
	for key, value := range options {
		target, targetIsObject := fields[key].(map[string]any)
		source, sourceIsObject := value.(map[string]any)
		switch {
		case value == nil:
			delete(fields, key)
		case targetIsObject && sourceIsObject:
			maps.Copy(target, source)
		default:
			fields[key] = value
		}
	}
}

// maskAPIKey masks an API key that the server echoed in err. It does not truncate, so that the caller can mask other secrets.
func (c *client) maskAPIKey(err error) error {
	if err == nil || c.apiKey == "" {
		return err
	}
	return errors.New(strings.NewReplacer(c.apiKey, "[masked]", url.QueryEscape(c.apiKey), "[masked]").Replace(err.Error()))
}

// maxRetryAfter is the longest Retry-After delay that the client accepts.
const maxRetryAfter = 2 * time.Minute

// requestError is the failure of one attempt.
type requestError struct {
	message   string
	retryable bool
	// rateLimited shows that the server is available, so the circuit breaker does not apply.
	rateLimited bool
	retryAfter  time.Duration
}

func (e *requestError) Error() string { return e.message }

func (c *client) postWithRetries(ctx context.Context, header http.Header, body []byte) ([]byte, error) {
	for attempt := 0; ; attempt++ {
		responseBody, failure := c.postOnce(ctx, header, body)
		switch {
		case failure == nil:
			return responseBody, nil
		case ctx.Err() != nil:
			return nil, ctx.Err()
		case failure.retryAfter > maxRetryAfter:
			return nil, fmt.Errorf("the server requests a wait of %s: %w", failure.retryAfter.Round(time.Second), failure)
		case !failure.retryable || attempt >= *c.config.Retries ||
			failure.retryAfter == 0 && !failure.rateLimited && c.consecutiveFailures.Load() >= circuitBreakerThreshold:
			if attempt > 0 {
				return nil, fmt.Errorf("after %d attempts: %w", attempt+1, failure)
			}
			return nil, failure
		}
		// The delay doubles from 0.5 s to 8 s, with up to 25% jitter.
		delay := 500 * time.Millisecond << min(attempt, 4)
		if err := c.sleep(ctx, cmp.Or(failure.retryAfter, delay-rand.N(delay/4))); err != nil {
			return nil, err
		}
	}
}

func (c *client) postOnce(ctx context.Context, header http.Header, body []byte) ([]byte, *requestError) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, c.endpoint, bytes.NewReader(body))
	if err != nil {
		return nil, &requestError{message: err.Error()}
	}
	request.Header = header
	response, err := c.http.Do(request)
	if err != nil {
		return nil, c.newConnectionError(err)
	}
	defer response.Body.Close()
	responseBody, err := io.ReadAll(io.LimitReader(response.Body, maxResponseBytes+1))
	switch {
	case response.StatusCode/100 != 2:
		return nil, newStatusError(response, responseBody)
	case err != nil:
		return nil, c.newConnectionError(err)
	case len(responseBody) > maxResponseBytes:
		return nil, &requestError{message: fmt.Sprintf("the reply is longer than %d MiB", maxResponseBytes>>20)}
	}
	return responseBody, nil
}

func (c *client) newConnectionError(err error) *requestError {
	if os.IsTimeout(err) {
		return &requestError{message: fmt.Sprintf("no reply within %s; raise the model's timeout", c.http.Timeout), retryable: true}
	}
	if wrapped, ok := errors.AsType[*url.Error](err); ok {
		err = wrapped.Err // omit the URL, whose query may contain a key
	}
	return &requestError{message: "the server could not be reached: " + err.Error(), retryable: true}
}

// newStatusError follows both providers' own clients: 408, 409, 429 and 5xx (including Anthropic's 529) are
// retryable, unless X-Should-Retry specifies otherwise.
func newStatusError(response *http.Response, body []byte) *requestError {
	var parsed struct {
		Error wire.APIError `json:"error"`
	}
	_ = json.Unmarshal(body, &parsed) // any other body, such as a proxy's error page, is shown as text
	status := response.StatusCode
	e := &requestError{message: fmt.Sprintf("HTTP %d", status), rateLimited: status == http.StatusTooManyRequests && !isQuotaExceeded(&parsed.Error)}
	e.retryable = e.rateLimited || status == http.StatusRequestTimeout || status == http.StatusConflict || status >= 500
	if shouldRetry, err := strconv.ParseBool(response.Header.Get("X-Should-Retry")); err == nil {
		e.retryable = shouldRetry
	}
	if e.retryable {
		e.retryAfter = backoff.ParseRetryAfter(response.Header, time.Now())
	}
	detail := strings.Join(strings.Fields(cmp.Or(parsed.Error.Message, unescapeBody(body))), " ")
	switch {
	case status/100 == 3:
		e.message += " (redirects are not followed; set url to the final address)"
	case status == http.StatusUnauthorized || status == http.StatusForbidden:
		e.message += " (check the key that key_env names)"
	case status == http.StatusNotFound:
		e.message += " (check url and model)"
	case strings.Contains(detail, "max_completion_tokens") && !strings.Contains(detail, "max_tokens") && !e.retryable:
		e.message += " (if the server supports only max_tokens, set options: {max_completion_tokens: null, max_tokens: 4096})"
	case status == http.StatusBadRequest && (strings.Contains(detail, "response_format") || strings.Contains(detail, "output_config")):
		e.message += " (if the server has no structured output, set structured: false)"
	}
	if detail != "" {
		e.message += ": " + detail
	}
	return e
}

// isQuotaExceeded reports whether e is a quota or spending limit, which a retry cannot resolve.
func isQuotaExceeded(e *wire.APIError) bool {
	codes := fmt.Sprint(e.Type, " ", e.Code, " ", e.Details.Code)
	return slices.ContainsFunc([]string{"insufficient_quota", "spend_limit", "usage_limit", "credit_balance"}, func(code string) bool {
		return strings.Contains(codes, code)
	})
}

// unescapeBody removes JSON or HTML escapes from body, so that an echoed API key can be masked.
func unescapeBody(body []byte) string {
	var value any
	if json.Unmarshal(body, &value) != nil {
		return html.UnescapeString(string(body))
	}
	var b strings.Builder
	encoder := json.NewEncoder(&b)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value) // value was decoded from JSON
	return b.String()
}
