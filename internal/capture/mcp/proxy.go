// Package mcp is a recording proxy between an agent and its MCP servers. It relays every message unchanged, in any
// protocol version, and records each tool call. It responds itself only to deny a call or to inject a fault. The
// agent connects by streamable HTTP, or through [RelayStdio].
package mcp

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/capture"
	"github.com/evigate/evigate/internal/proc"
)

// Server is an upstream MCP server. It has either Command or URL.
type Server struct {
	Name    string
	Command []string
	Dir     string
	// Env contains NAME=value pairs that are added to this process's environment.
	Env    []string
	URL    string
	Header http.Header
}

// Action specifies how the proxy handles a call. The zero value relays it.
type Action struct {
	// Deny and Error make the proxy respond itself. The server does not receive the call.
	Deny  bool
	Error string
	// Delay postpones the response, and DropReply replaces it with a timeout error.
	Delay     time.Duration
	DropReply bool
	// Reason and Fault are copied to the recorded call.
	Reason string
	Fault  evidence.Fault
	// InvalidReason, if set, becomes that of the recording.
	InvalidReason string
	// Inspect, if set, may modify the completed call. It receives the output before truncation.
	Inspect func(call *evidence.ToolCall)
}

// Config specifies the proxy of one execution.
type Config struct {
	Servers []Server
	// Launcher starts each server that has a command, when the agent first connects to it.
	Launcher proc.Launcher
	// ConfigPath, if set, is where the proxy's URLs are written, in the mcpServers format that most clients read.
	ConfigPath string
	// Intercept is called concurrently, before each call is relayed. index is the call's position among
	// all calls, and number counts the calls of its tool from 1.
	Intercept func(ctx context.Context, call evidence.ToolCall, index, number int) Action
}

// ConfigVariable is the environment variable in which the agent receives [Config.ConfigPath].
const ConfigVariable = "EVIGATE_MCP_CONFIG"

// FormatVariableName returns the environment variable in which the agent receives the URL of the server name.
func FormatVariableName(name string) string {
	return "EVIGATE_MCP_" + strings.ToUpper(strings.ReplaceAll(name, "-", "_"))
}

// drainTimeout is how long calls in flight may take after the agent has exited.
const drainTimeout = 5 * time.Second

// Proxy serves one execution. It implements [capture.Recorder].
type Proxy struct {
	config    Config
	address   string
	urls      map[string]string // by server name
	recorder  recorder
	http      *http.Server
	remote    *http.Transport
	bridges   []*bridge
	ctx       context.Context // canceled by Close
	cancel    context.CancelFunc
	closeOnce sync.Once
	recording capture.Recording // set by Close
}

// Start starts a proxy on a free loopback port. It must be stopped or closed.
func Start(config Config) (*Proxy, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, fmt.Errorf("the MCP proxy cannot listen: %w", err)
	}
	p := &Proxy{config: config, address: listener.Addr().String(), urls: map[string]string{}, remote: http.DefaultTransport.(*http.Transport).Clone()}
	p.recorder.startTime = time.Now()
	p.ctx, p.cancel = context.WithCancel(context.Background())
	// The path is a secret, because the proxy adds credentials to every request that reaches it.
	prefix := "/" + rand.Text() + "/"
	mux := http.NewServeMux()
	clientConfig := map[string]any{}
	for _, s := range config.Servers {
		r := &route{Proxy: p, server: s, upstream: p.remote}
		if s.Command != nil {
			b := &bridge{server: s, launcher: config.Launcher, reportError: p.recorder.recordUpstreamError}
			r.upstream, r.server.URL, p.bridges = b, "http://stdio", append(p.bridges, b)
		}
		mux.Handle(prefix+s.Name, r)
		p.urls[s.Name] = "http://" + p.address + prefix + s.Name
		clientConfig[s.Name] = map[string]string{"type": "http", "url": p.urls[s.Name]}
	}
	p.http = &http.Server{Handler: mux, ReadHeaderTimeout: time.Minute}
	go p.http.Serve(listener) //nolint:errcheck // it returns when the proxy is closed
	if config.ConfigPath != "" {
		data, _ := json.Marshal(map[string]any{"mcpServers": clientConfig}) // strings always encode
		if err := os.WriteFile(config.ConfigPath, append(data, '\n'), 0o600); err != nil {
			p.Close()
			return nil, err
		}
	}
	return p, nil
}

// URLs returns the proxy's URL for each server, by name. The caller must not modify it.
func (p *Proxy) URLs() map[string]string { return p.urls }

// GetAccess implements [capture.Recorder].
func (p *Proxy) GetAccess() capture.Access {
	access := capture.Access{Env: []string{ConfigVariable + "=" + p.config.ConfigPath}, Endpoints: []string{p.address}}
	for _, s := range p.config.Servers {
		access.Env = append(access.Env, FormatVariableName(s.Name)+"="+p.urls[s.Name])
	}
	return access
}

// Stop implements [capture.Recorder]. The recording's Calls is nil if the agent never connected.
func (p *Proxy) Stop(_ context.Context, startTime time.Time) capture.Recording {
	p.Close()
	recording := p.recording
	recording.Source, recording.ServerNames, recording.Calls = capture.SourceMCPProxy, slices.Sorted(maps.Keys(p.urls)), slices.Clone(recording.Calls)
	offset := float64(p.recorder.startTime.Sub(startTime).Microseconds())
	for i, call := range recording.Calls {
		recording.Calls[i].StartMS = new(math.Round(*call.StartMS*1000+offset) / 1000)
	}
	return recording
}

// HasReadOnlyHint reports whether the servers describe the tool name as read-only. The hint is not evidence.
func (p *Proxy) HasReadOnlyHint(name string) bool {
	p.recorder.mu.Lock()
	defer p.recorder.mu.Unlock()
	return p.recorder.readOnlyHints[name]
}

// Close waits for the calls in flight and stops the servers that the proxy started. It is idempotent.
func (p *Proxy) Close() {
	p.closeOnce.Do(func() {
		p.recorder.close()
		_ = p.http.Close()
		p.recorder.waitForCalls(drainTimeout)
		p.recording = p.recorder.copyRecording()
		p.cancel()
		for _, b := range p.bridges {
			b.close()
		}
		p.remote.CloseIdleConnections()
	})
}
