package mcp

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptrace"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/evigate/evigate/internal/backoff"
	"github.com/evigate/evigate/internal/sse"
)

// maxConcurrentRequests bounds the requests in flight, each of which uses a connection. Further lines wait.
const maxConcurrentRequests = 256

// RelayStdio connects a stdio client to the proxy at url. It relays the lines of in until EOF, and writes the responses to
// out.
func RelayStdio(ctx context.Context, url string, in io.Reader, out io.Writer) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	transport := &http.Transport{MaxIdleConnsPerHost: maxConcurrentRequests}
	defer transport.CloseIdleConnections()
	c := &stdioClient{client: client{url, transport}, out: out, schemas: map[string]object{}, activeRequests: map[string]*activeRequest{}}
	c.inFlight.SetLimit(maxConcurrentRequests)
	input := newLineScanner(in)
	for input.Scan() {
		if line := bytes.TrimSpace(input.Bytes()); len(line) > 0 {
			c.handleLine(ctx, slices.Clone(line))
		}
	}
	if errors.Is(input.Err(), bufio.ErrTooLong) { // so that the proxy records that a message was lost
		c.relayMessage(ctx, []byte(errTooLong.Error()), nil)
	}
	_ = c.inFlight.Wait() // no goroutine returns an error
	if header := c.buildHeader(nil); header.Get(sessionHeader) != "" {
		_ = c.sendRequest(ctx, http.MethodDelete, nil, &exchange{header: header, receive: c.writeMessage}) // the proxy ends the session in any case
	}
	return input.Err()
}

type stdioClient struct {
	client
	inFlight errgroup.Group

	mu               sync.Mutex
	out              io.Writer
	session, version string
	schemas          map[string]object // input schemas, by tool
	activeRequests   map[string]*activeRequest
}

type activeRequest struct {
	cancel      context.CancelFunc
	isStateless bool
}

func (c *stdioClient) handleLine(ctx context.Context, line []byte) {
	message := parseObject(line)
	switch method := message.getString("method"); {
	case method == "notifications/cancelled":
		c.mu.Lock()
		request := c.activeRequests[message.getObject("params").getToken("requestId")]
		c.mu.Unlock()
		if request == nil || !request.isStateless {
			c.relayMessage(ctx, line, message)
		}
		if request != nil { // it may never get a response
			request.cancel()
		}
	case message == nil || message.isRequest() && method != "initialize":
		c.startRequest(ctx, line, message)
	default: // synchronously, because later messages depend on it
		c.relayMessage(ctx, line, message)
		if method == "notifications/initialized" {
			go c.sendRequest(ctx, http.MethodGet, nil, &exchange{header: c.buildHeader(nil), receive: c.writeMessage}) //nolint:errcheck // a server need not offer this stream
		}
	}
}

// startRequest returns when a request or a batch has been written, so that later lines cannot be sent before it.
func (c *stdioClient) startRequest(ctx context.Context, line []byte, message object) {
	ctx, cancel := context.WithCancel(ctx)
	request := &activeRequest{cancel, message.isStateless()}
	c.mu.Lock()
	c.activeRequests[message.getID()] = request
	c.mu.Unlock()
	sending, sent := context.WithCancel(ctx)
	relay := func() {
		defer cancel()
		c.relayMessage(httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{WroteRequest: func(httptrace.WroteRequestInfo) { sent() }}), line, message)
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.activeRequests[message.getID()] == request {
			delete(c.activeRequests, message.getID())
		}
	}
	if message.getString("method") == "subscriptions/listen" { // it remains open until the client exits
		go relay()
	} else {
		c.inFlight.Go(func() error { relay(); return nil })
	}
	<-sending.Done()
}

func (c *stdioClient) relayMessage(ctx context.Context, line []byte, message object) {
	c.postMessage(ctx, c.buildHeader(message), line, func(data []byte, header http.Header) {
		c.recordSessionState(message.getString("method"), data, header)
		c.writeMessage(data, header)
	})
}

func (c *stdioClient) recordSessionState(method string, data []byte, header http.Header) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch method {
	case "initialize":
		if result := parseObject(data).getObject("result"); result != nil {
			c.session, c.version = header.Get(sessionHeader), result.getString("protocolVersion")
		}
	case "tools/list":
		for _, tool := range parseObject(data).getObject("result").getObjects("tools") {
			c.schemas[tool.getString("name")] = tool.getObject("inputSchema")
		}
	}
}

// buildHeader returns the HTTP headers for message, which stdio does not transmit.
func (c *stdioClient) buildHeader(message object) http.Header {
	h := http.Header{"Content-Type": {"application/json"}, "Accept": {"application/json, " + sse.ContentType}}
	method, params := message.getString("method"), message.getObject("params")
	c.mu.Lock()
	defer c.mu.Unlock()
	for key, value := range map[string]string{
		sessionHeader: c.session, "Mcp-Protocol-Version": cmp.Or(message.getVersion(), c.version), "Mcp-Method": encodeHeaderValue(method),
		"Mcp-Name": encodeHeaderValue(cmp.Or(params.getString("name"), params.getString("uri"), params.getString("taskId"))),
	} {
		if value != "" {
			h.Set(key, value)
		}
	}
	if method == "tools/call" {
		addParamHeaders(h, c.schemas[params.getString("name")], params.getObject("arguments"))
	}
	return h
}

// addParamHeaders sets a header for each argument that schema annotates with x-mcp-header.
func addParamHeaders(h http.Header, schema, arguments object) {
	for name, data := range schema.getObject("properties") {
		property, value := parseObject(data), string(arguments[name])
		switch header := property.getString("x-mcp-header"); {
		case value == "" || value == "null":
		case value[0] == '{':
			addParamHeaders(h, property, arguments.getObject(name))
		case header != "" && value[0] == '"':
			h.Set("Mcp-Param-"+header, encodeHeaderValue(arguments.getString(name)))
		case header != "":
			h.Set("Mcp-Param-"+header, encodeHeaderValue(value))
		}
	}
}

func encodeHeaderValue(text string) string {
	const open = "=?base64?"
	if text != strings.TrimSpace(text) || strings.HasPrefix(text, open) || strings.ContainsFunc(text, func(r rune) bool { return r < ' ' || r > '~' }) {
		return open + base64.StdEncoding.EncodeToString([]byte(text)) + "?="
	}
	return text
}

func (c *stdioClient) writeMessage(message []byte, _ http.Header) {
	c.mu.Lock()
	defer c.mu.Unlock()
	_, _ = c.out.Write(append(slices.Clip(compactMessage(message)), '\n')) // a client that has exited also closes the input
}

// client sends streamable HTTP requests to the proxy on behalf of a stdio client or a batch.
type client struct {
	url       string
	transport http.RoundTripper
}

// receiver is called with each received message or batch, and the header of its HTTP response.
type receiver func(data []byte, header http.Header)

type exchange struct {
	header  http.Header
	receive receiver
	// pending contains the requests that have no response yet.
	pending []object
	// lastEventID is where a stream that ended early is resumed, after retryDelay.
	lastEventID string
	retryDelay  time.Duration
}

// postMessage sends body, a message or a batch. It passes receive an error for each request that gets no response, so
// that its sender does not wait forever.
func (c client) postMessage(ctx context.Context, header http.Header, body []byte, receive receiver) {
	x := &exchange{header: header, receive: receive, retryDelay: time.Second}
	messages, _ := splitBatch(body)
	for _, data := range messages {
		if message := parseObject(data); message.isRequest() {
			x.pending = append(x.pending, message)
		}
	}
	err := c.sendRequest(ctx, http.MethodPost, body, x)
	// A server may close a stream before the response, and expect the client to resume it.
	for len(x.pending) > 0 && x.lastEventID != "" && backoff.Sleep(ctx, x.retryDelay) == nil {
		x.header.Set("Last-Event-Id", x.lastEventID)
		err = c.sendRequest(ctx, http.MethodGet, nil, x)
		if err != nil {
			break
		}
	}
	for _, request := range x.pending {
		if ctx.Err() == nil {
			receive(encodeProtocolError(request["id"], codeInternal, cmp.Or(err, errors.New("the server sent no response")).Error()), nil)
		}
	}
}

func (c client) sendRequest(ctx context.Context, method string, body []byte, x *exchange) error {
	request, err := http.NewRequestWithContext(ctx, method, c.url, bytes.NewReader(body))
	if err != nil {
		return err
	}
	request.GetBody, request.Header = nil, x.header.Clone()
	response, err := c.transport.RoundTrip(request)
	if err != nil {
		return fmt.Errorf("evigate's MCP proxy cannot be reached: %w", err)
	}
	defer response.Body.Close()
	if sse.IsStream(response.Header) {
		err = x.receiveEvents(response)
	} else {
		body, err = readMessage(response.Body)
		if err == nil {
			x.deliverMessage(body, response)
		}
	}
	if err == nil && response.StatusCode/100 != 2 {
		err = fmt.Errorf("the server answered %s", response.Status)
	}
	return err
}

func (x *exchange) receiveEvents(response *http.Response) error {
	expectsResponse := len(x.pending) > 0
	for event, err := range sse.ReadEvents(response.Body, maxMessageBytes) {
		if err != nil {
			return err
		}
		if retry, err := time.ParseDuration(event.Retry + "ms"); err == nil {
			x.retryDelay = retry
		}
		x.lastEventID = cmp.Or(event.ID, x.lastEventID)
		if x.deliverMessage(event.Data, response) && expectsResponse {
			return io.EOF // a resumed stream need not end
		}
	}
	return nil
}

// deliverMessage passes data to receive if it is JSON-RPC, and reports whether every request has a response.
func (x *exchange) deliverMessage(data []byte, response *http.Response) bool {
	messages, _ := splitBatch(data)
	pass := false
	for _, one := range messages {
		got, before := parseObject(one), len(x.pending)
		if got.isResponse() {
			x.pending = slices.DeleteFunc(x.pending, func(request object) bool { return request.getID() == got.getID() })
		}
		pass = pass || len(x.pending) < before || got["jsonrpc"] != nil && response.StatusCode/100 == 2
	}
	if pass {
		x.receive(data, response.Header)
	}
	return len(x.pending) == 0
}
