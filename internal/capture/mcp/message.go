package mcp

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/evigate/evigate/internal/sse"
)

const maxMessageBytes = 16 << 20

const sessionHeader = "Mcp-Session-Id"

// JSON-RPC error codes. MCP's own clients report a timeout as -32001.
const (
	codeInvalid  = -32600
	codeInternal = -32603
	codeTimeout  = -32001
)

// object is a JSON object with case-sensitive member names. A struct would also match "Method" for "method", and
// could therefore decode a different call than the server does.
type object map[string]json.RawMessage

func parseObject(data []byte) object {
	var o object
	if json.Unmarshal(data, &o) != nil {
		return nil
	}
	return o
}

func (o object) getString(name string) string {
	var s string
	_ = json.Unmarshal(o[name], &s) // another type returns ""
	return s
}

func (o object) getObject(name string) object { return parseObject(o[name]) }

func (o object) isTrue(name string) bool { return string(o[name]) == "true" }

func (o object) getObjects(name string) []object {
	var items []object
	_ = json.Unmarshal(o[name], &items) // another type returns nil
	return items
}

// getID returns the canonical form of a message's id, or "" for a notification.
func (o object) getID() string { return o.getToken("id") }

// getToken returns the canonical form of the member name, which is a string or a number.
func (o object) getToken(name string) string {
	if s := o.getString(name); s != "" {
		return "text " + s
	}
	return string(o[name])
}

func (o object) getMeta() object { return o.getObject("params").getObject("_meta") }

// getVersion returns the protocol version in a message. Requests contain it from version 2026-07-28.
func (o object) getVersion() string {
	return o.getMeta().getString("io.modelcontextprotocol/protocolVersion")
}

// isStateless reports whether a request is of a version without sessions, in which closing its HTTP stream cancels
// it.
func (o object) isStateless() bool { return o.getVersion() != "" }

func (o object) isRequest() bool  { return o["method"] != nil && o["id"] != nil }
func (o object) isResponse() bool { return o["method"] == nil && o["id"] != nil }

// splitBatch returns the messages of a batch, as version 2025-03-26 defines it, or else data as one message.
func splitBatch(data []byte) (messages [][]byte, batch bool) {
	var items []json.RawMessage
	if !bytes.HasPrefix(bytes.TrimSpace(data), []byte("[")) || json.Unmarshal(data, &items) != nil || len(items) == 0 {
		return [][]byte{data}, false
	}
	for _, item := range items {
		messages = append(messages, item)
	}
	return messages, true
}

func joinBatch(messages [][]byte) []byte {
	return slices.Concat([]byte("["), bytes.Join(messages, []byte(",")), []byte("]"))
}

// isUnambiguous reports whether every server parses the same calls from body as the proxy. Parsers differ in which
// duplicate member they use, and some match "Method" for "method".
func isUnambiguous(body []byte, messages [][]byte) bool {
	return jsontext.Value(body).IsValid(jsontext.AllowInvalidUTF8(true)) && !slices.ContainsFunc(messages, func(data []byte) bool {
		message := parseObject(data)
		return message == nil || message.hasCaseVariant("method", "params") || message.getObject("params").hasCaseVariant("name", "arguments")
	})
}

func (o object) hasCaseVariant(names ...string) bool {
	for actual := range o {
		if slices.ContainsFunc(names, func(name string) bool { return actual != name && strings.EqualFold(actual, name) }) {
			return true
		}
	}
	return false
}

func encodeResponse(id json.RawMessage, member string, value any) []byte {
	data, _ := json.Marshal(map[string]any{"jsonrpc": "2.0", "id": id, member: value}) // id came from valid JSON
	return data
}

func encodeProtocolError(id json.RawMessage, code int, text string) []byte {
	return encodeResponse(id, "error", map[string]any{"code": code, "message": text})
}

// encodeToolError returns an error result, which the model receives like one from the tool.
func encodeToolError(id json.RawMessage, text string) []byte {
	return encodeResponse(id, "result", map[string]any{"resultType": "complete", "isError": true, "content": []any{map[string]string{"type": "text", "text": text}}})
}

func readMessage(r io.Reader) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(r, maxMessageBytes+1))
	if err == nil && len(data) > maxMessageBytes {
		err = errTooLong
	}
	return data, err
}

var errTooLong = fmt.Errorf("a message is over the limit of %d MiB", maxMessageBytes>>20)

func newLineScanner(r io.Reader) *bufio.Scanner {
	s := bufio.NewScanner(r)
	s.Buffer(nil, maxMessageBytes)
	return s
}

// compactMessage returns data on a single line, as stdio requires. A single-line message is unchanged.
func compactMessage(data []byte) []byte {
	var b bytes.Buffer
	data = bytes.TrimSpace(data)
	if !bytes.ContainsAny(data, "\r\n") || json.Compact(&b, data) != nil {
		return data
	}
	return b.Bytes()
}

func encodeEvent(message []byte) []byte { return sse.Encode("message", compactMessage(message)) }
