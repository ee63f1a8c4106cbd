package mcp

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/evigate/evigate/internal/proc"
	"github.com/evigate/evigate/internal/sse"
)

const maxProcesses = 64

// bridge adapts a stdio server to streamable HTTP. Each session has its own process, as each connection would without
// the proxy.
type bridge struct {
	server      Server
	launcher    proc.Launcher
	reportError func(string)

	mu        sync.Mutex
	processes []*process
	isClosed  bool
}

func (b *bridge) RoundTrip(request *http.Request) (*http.Response, error) {
	body, err := io.ReadAll(request.Body)
	if err != nil {
		return nil, err
	}
	message := parseObject(body)
	response := &http.Response{StatusCode: http.StatusAccepted, Header: http.Header{}, Body: http.NoBody}
	session := request.Header.Get(sessionHeader)
	if session == "" && request.Method != http.MethodPost {
		response.StatusCode = http.StatusMethodNotAllowed
		return response, nil
	}
	b.mu.Lock()
	p, err := b.getOrStartProcess(session, message)
	if p != nil && (request.Method == http.MethodGet || message.isRequest()) {
		response.StatusCode, response.Body = http.StatusOK, p.openStream(request.Context(), message)
		response.Header.Set("Content-Type", sse.ContentType)
	}
	b.mu.Unlock()
	switch {
	case err != nil:
		return nil, err
	case p == nil:
		response.StatusCode = http.StatusNotFound
	case request.Method == http.MethodDelete:
		response.StatusCode = http.StatusOK
		go p.stop()
	case request.Method == http.MethodPost:
		if session == "" && p.session != "" {
			response.Header.Set(sessionHeader, p.session)
		}
		if message.isRequest() {
			go p.sendRequest(request.Context(), message, body) // the server may block until its earlier responses have been read
		} else {
			p.writeMessage(body)
		}
	}
	return response, nil
}

// getOrStartProcess returns the process of session, or nil for an unknown one. A message without a session goes to a
// process that has no pending request with its id, so that ids need no rewriting.
func (b *bridge) getOrStartProcess(session string, message object) (*process, error) {
	isInitialize := session == "" && message.getString("method") == "initialize"
	for _, p := range b.processes {
		if !isInitialize && p.session == session && p.isRunning() && (session != "" || !message.isRequest() || !p.hasPendingRequest(message.getID())) {
			return p, nil
		}
	}
	switch {
	case session != "":
		return nil, nil
	case b.isClosed || len(b.processes) == maxProcesses:
		return nil, fmt.Errorf("the trial has ended, or has started its server %d times", maxProcesses)
	case isInitialize:
		session = rand.Text()
	}
	p := &process{session: session, done: make(chan struct{})}
	if err := p.start(b.launcher, &b.server, b.reportError); err != nil {
		return nil, err
	}
	b.processes = append(b.processes, p)
	return p, nil
}

func (b *bridge) close() {
	b.mu.Lock()
	b.isClosed = true
	processes := b.processes
	b.mu.Unlock()
	var wg sync.WaitGroup
	for _, p := range processes {
		wg.Go(p.stop)
	}
	wg.Wait()
}

type process struct {
	session string
	server  *proc.Server
	writeMu sync.Mutex
	done    chan struct{}

	mu         sync.Mutex
	listeners  []*listener
	isStopping bool
}

// listener is an open response stream: that of a request, or of a GET.
type listener struct {
	// ctx ends when the proxy stops reading. agentCtx ends when the agent does, which may be earlier.
	ctx, agentCtx context.Context
	events        *io.PipeWriter
	// rawID is the request's id as it was sent.
	rawID                       json.RawMessage
	id, progressToken           string
	isStateless, isSubscription bool
}

func (p *process) start(launcher proc.Launcher, s *Server, reportError func(string)) (err error) {
	command := &proc.Command{Role: proc.RoleTrusted, Args: s.Command, Dir: s.Dir, Env: proc.InheritEnv(s.Env)}
	if s.Dir != "" {
		command.Paths = []string{s.Dir}
	}
	p.server, err = proc.StartServer(launcher, command, 8<<10)
	if err != nil {
		return err
	}
	go func() {
		defer close(p.done)
		output := newLineScanner(p.server.Stdout)
		for output.Scan() {
			messages, _ := splitBatch(output.Bytes())
			for _, message := range messages {
				p.deliverMessage(message)
			}
		}
		p.reapProcess(output.Err(), func(reason string) { reportError("MCP server " + s.Name + ": " + reason) })
	}()
	return nil
}

// reapProcess waits for a process whose output has ended, and fails its pending requests.
func (p *process) reapProcess(readErr error, reportError func(string)) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	reason := "it ended with " + p.server.Wait(ctx).Describe()
	if readErr != nil {
		reason = "the server's output cannot be read: " + readErr.Error()
	}
	p.mu.Lock()
	listeners, expected := p.listeners, p.isStopping
	p.listeners, p.isStopping = nil, true
	p.mu.Unlock()
	if !expected {
		reportError(reason)
	}
	for _, l := range listeners {
		if l.rawID != nil {
			_, _ = l.events.Write(encodeEvent(encodeProtocolError(l.rawID, codeInternal, "the MCP server failed: "+reason))) // the reader may have disconnected
		}
		_ = l.events.Close()
	}
}

func (p *process) isRunning() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return !p.isStopping
}

func (p *process) hasPendingRequest(id string) bool { return p.findListener(newIDMatcher(id)) != nil }

func (p *process) findListener(matches func(*listener) bool) *listener {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, l := range slices.Backward(p.listeners) {
		if matches(l) {
			return l
		}
	}
	return nil
}

func (p *process) openStream(ctx context.Context, request object) io.ReadCloser {
	r, w := io.Pipe()
	l := &listener{
		ctx: ctx, agentCtx: ctx, events: w, rawID: request["id"], id: request.getID(), progressToken: request.getMeta().getToken("progressToken"),
		isStateless: request.isStateless(), isSubscription: request.getString("method") == "subscriptions/listen",
	}
	if agent, ok := ctx.Value(agentContextKey{}).(context.Context); ok {
		l.agentCtx = agent
	}
	context.AfterFunc(ctx, func() { _ = r.Close() })
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.isStopping {
		_ = w.CloseWithError(errors.New("the server has exited"))
	} else {
		p.listeners = append(p.listeners, l)
	}
	return r
}

// sendRequest sends body, and sends notifications/cancelled if a stateless client closes its stream.
func (p *process) sendRequest(ctx context.Context, message object, body []byte) {
	p.writeMessage(body)
	if message.isStateless() {
		context.AfterFunc(ctx, func() {
			if p.findListener(func(l *listener) bool { return l.ctx == ctx }) != nil {
				p.writeMessage(fmt.Appendf(nil, `{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":%s}}`, message["id"]))
			}
		})
	}
}

func (p *process) writeMessage(message []byte) {
	p.writeMu.Lock()
	defer p.writeMu.Unlock()
	_, _ = p.server.Stdin.Write(append(slices.Clip(compactMessage(message)), '\n')) // reapProcess reports a server that has exited
}

// deliverMessage writes line to its stream. It discards a line that is not a message, such as log output.
func (p *process) deliverMessage(line []byte) {
	message := parseObject(line)
	if message == nil {
		return
	}
	l := p.findListener(newStreamMatcher(message))
	if l == nil {
		return
	}
	if message.isResponse() {
		p.removeListener(l) // first, because the id may be reused as soon as the agent has the response
		defer l.events.Close()
	}
	_, _ = l.events.Write(encodeEvent(line)) // the reader may have disconnected
}

// newStreamMatcher returns a test for the streams that may carry message. A message that refers to no request matches
// any stream that the agent still reads.
func newStreamMatcher(message object) func(*listener) bool {
	if message.isResponse() {
		return newIDMatcher(message.getID())
	}
	params := message.getObject("params")
	if subscription := params.getObject("_meta").getToken("io.modelcontextprotocol/subscriptionId"); subscription != "" {
		return newIDMatcher(subscription)
	}
	progress := params.getToken("progressToken")
	return func(l *listener) bool {
		if progress != "" && l.isStateless {
			return l.progressToken == progress
		}
		return l.agentCtx.Err() == nil && !l.isSubscription
	}
}

func newIDMatcher(id string) func(*listener) bool {
	return func(l *listener) bool { return l.id == id }
}

func (p *process) removeListener(l *listener) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.listeners = slices.DeleteFunc(p.listeners, func(other *listener) bool { return other == l })
}

// stop closes the server's input, as MCP specifies, and kills the server if it does not exit.
func (p *process) stop() {
	p.mu.Lock()
	p.isStopping = true
	p.mu.Unlock()
	_ = p.server.Stdin.Close()
	select {
	case <-p.done:
	case <-time.After(2 * time.Second):
		p.server.Kill()
		<-p.done
	}
}
