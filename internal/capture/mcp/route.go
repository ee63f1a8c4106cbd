package mcp

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"

	"github.com/evigate/evigate/internal/loopback"
	"github.com/evigate/evigate/internal/sse"
)

type route struct {
	*Proxy
	server   Server
	upstream http.RoundTripper
}

func (r *route) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	if origin, err := url.Parse(request.Header.Get("Origin")); err != nil || origin.String() != "" && !loopback.IsLoopbackHost(origin.Host) {
		r.recorder.markInvalid("the MCP proxy refused a request from a web page of another machine")
		writeResponse(w, http.StatusForbidden, encodeProtocolError(nil, codeInvalid, "evigate's proxy rejects a request whose Origin is not loopback"))
		return
	}
	body, err := readMessage(request.Body)
	messages, batch := splitBatch(body)
	if err != nil || (request.Method == http.MethodPost || len(body) > 0) && !isUnambiguous(body, messages) {
		// Relaying an unparsed body could make an unrecorded call.
		if len(body) > 0 && (err == nil || errors.Is(err, errTooLong)) { // not for a body that the agent's exit truncated
			r.recorder.markInvalid("the agent sent the MCP proxy something other than " + acceptedInput)
		}
		writeResponse(w, http.StatusBadRequest, encodeProtocolError(nil, codeInvalid, "evigate's proxy accepts only "+acceptedInput))
		return
	}
	if batch {
		r.serveBatch(w, request, messages)
	} else {
		r.serveMessage(w, request, body)
	}
}

// agentContextKey stores the context of the agent's request in a longer-lived context.
type agentContextKey struct{}

const acceptedInput = "JSON-RPC of at most 16 MiB, with no name twice in an object"

func (r *route) serveMessage(w http.ResponseWriter, request *http.Request, body []byte) {
	ctx, message := request.Context(), parseObject(body)
	s := &stream{route: r, agentCtx: ctx, request: message, session: request.Header.Get(sessionHeader)}
	if message.getString("method") == "tools/call" {
		r.recorder.markConnected()
		s.call = r.recorder.beginCall(s.formatRequestKey(message), message)
		if s.call == nil {
			writeResponse(w, http.StatusServiceUnavailable, encodeProtocolError(message["id"], codeInternal, "the trial has ended, or has made too many calls"))
			return
		}
		defer r.recorder.inFlight.Done()
		if !message.isStateless() { // disconnecting cancels only a stateless call, so this one may still commit
			ctx = context.WithValue(r.ctx, agentContextKey{}, ctx)
		}
		if ownResponse := s.interceptCall(); ownResponse != nil {
			writeResponse(w, http.StatusOK, ownResponse)
			return
		}
	}
	response, err := r.forwardRequest(ctx, request, body)
	if err == nil {
		defer response.Body.Close()
		// A probe of the URL, or a request that the server rejects, does not show that the agent uses the proxy.
		if message.getString("method") != "" && response.StatusCode/100 == 2 {
			r.recorder.markConnected()
		}
		err = s.relayResponse(w, response)
	}
	if err != nil && ctx.Err() == nil {
		r.recorder.recordUpstreamError(fmt.Sprintf("MCP server %s: %v", r.server.Name, err))
		if !s.isStarted {
			writeResponse(w, http.StatusBadGateway, encodeProtocolError(message["id"], codeInternal, err.Error()))
		}
	}
}

// serveBatch sends each message of a batch to the proxy itself, in order, so that each is intercepted separately. It
// responds with the batch of their responses.
func (r *route) serveBatch(w http.ResponseWriter, request *http.Request, messages [][]byte) {
	r.recorder.batchCount.Add(1)
	var responses [][]byte
	pass := func(message []byte) {
		w.Header().Set("Content-Type", sse.ContentType)
		_, _ = w.Write(encodeEvent(message)) // the calls are relayed and recorded even if the agent has disconnected
		_ = http.NewResponseController(w).Flush()
	}
	c := client{url: r.urls[r.server.Name], transport: r.remote}
	for _, body := range messages {
		c.postMessage(r.ctx, removeHopByHopHeaders(request.Header), body, func(data []byte, _ http.Header) {
			if parseObject(data).isResponse() {
				responses = append(responses, data)
			} else {
				pass(data)
			}
		})
	}
	r.recorder.batchCount.Add(-1) // before the response, after which the agent may exit
	if responses == nil {
		w.WriteHeader(http.StatusAccepted)
	} else {
		pass(joinBatch(responses))
	}
}

func writeResponse(w http.ResponseWriter, status int, message []byte) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_, _ = w.Write(message) // the agent may have disconnected
}

func (r *route) forwardRequest(ctx context.Context, from *http.Request, body []byte) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, from.Method, r.server.URL, bytes.NewReader(body))
	if err != nil {
		return nil, errors.Unwrap(err)
	}
	request.GetBody = nil // so that the transport never retries a call
	request.Header = removeHopByHopHeaders(from.Header)
	if user := request.URL.User; user != nil {
		password, _ := user.Password()
		request.SetBasicAuth(user.Username(), password)
	}
	maps.Copy(request.Header, r.server.Header)
	return r.upstream.RoundTrip(request)
}

// removeHopByHopHeaders also removes Accept-Encoding, so that the transport decompresses the response.
func removeHopByHopHeaders(h http.Header) http.Header {
	h = h.Clone()
	for _, name := range []string{"Connection", "Keep-Alive", "Upgrade", "Te", "Expect", "Content-Length", "Accept-Encoding"} {
		h.Del(name)
	}
	return h
}
