// Package server serves a production service over HTTP: ingestion, the JSON and Prometheus endpoints, and the pages.
package server

import (
	"context"
	"errors"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/evigate/evigate/internal/otlp"
	"github.com/evigate/evigate/internal/otlp/receiver"
	"github.com/evigate/evigate/internal/production"
)

// Server is the HTTP handler of one service.
type Server struct {
	service  *production.Service
	tokens   Tokens
	intake   *receiver.BodyReader
	receiver *receiver.Handler
	routes   *http.ServeMux
	log      func(string)

	// Counts since this process started.
	spans, records, rejectedItems, rejectedRequests atomic.Int64
	lastLogged                                      atomic.Int64
}

const recordsPath = "/v1/records"

// New returns a Server. log receives a line about rejected requests, at most once in ten seconds.
func New(service *production.Service, tokens Tokens, log func(string)) *Server {
	s := &Server{service: service, tokens: tokens, intake: receiver.NewBodyReader(), routes: http.NewServeMux(), log: log}
	s.receiver = &receiver.Handler{Reader: otlp.Reader{Content: service.Config.Content}, BodyReader: s.intake, Accept: s.acceptSpans, OnReject: s.recordRejection}
	for pattern, handler := range map[string]func(http.ResponseWriter, *http.Request) error{
		"POST " + recordsPath:    s.postRecords,
		"GET " + recordsPath:     s.getRecords,
		"GET /v1/report":         s.getReport,
		"GET /v1/health":         s.getHealth,
		"GET /v1/runs/{id}":      s.getRun,
		"GET /v1/runs/{id}/task": s.getTask,
		"GET " + readyPath:       s.getReady,

		"GET /{$}":                 s.getHomePage,
		"GET /agents/{agent}":      s.getAgentPage,
		"GET /agents/{agent}/runs": s.getRunsPage,
		"GET /runs/{id}":           s.serveRunPage,
		"POST /runs/{id}/{action}": s.serveRunPage,

		"POST /agents/{agent}/dismiss": s.postDismissStuck,
	} {
		s.routes.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			if err := handler(w, r); err != nil {
				s.writeError(w, r, err)
			}
		})
	}
	s.routes.HandleFunc("GET /metrics", s.getMetrics)
	return s
}

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if httpErr := s.tokens.authorizeRequest(w, r); httpErr != nil {
		if getRequiredPermission(r) == permissionSend {
			s.recordRejection(r, httpErr)
		}
		receiver.WriteError(w, r, httpErr)
	} else if isOTLP(r) {
		s.receiver.ServeHTTP(w, r)
	} else {
		s.routes.ServeHTTP(w, r)
	}
}

// TLS names the files of a certificate and its key. The zero value serves without TLS.
type TLS struct{ Certificate, Key string }

func (s *Server) acceptSpans(_ *http.Request, b *otlp.Batch) error {
	invalidCount := b.Rejected
	err := s.service.Ingester.AcceptSpans(b)
	if err == nil {
		s.spans.Add(int64(len(b.Spans) - (b.Rejected - invalidCount)))
		s.rejectedItems.Add(int64(b.Rejected))
	}
	return err
}

func (s *Server) recordRejection(r *http.Request, httpErr *receiver.HTTPError) {
	s.rejectedRequests.Add(1)
	if now, last := time.Now().Unix(), s.lastLogged.Load(); now-last >= 10 && s.lastLogged.CompareAndSwap(last, now) {
		s.log("a request from " + r.RemoteAddr + " was rejected: " + httpErr.Message)
	}
}

// Serve handles requests and runs the service's jobs until ctx ends, and then waits for active requests.
func (s *Server) Serve(ctx context.Context, listener net.Listener, tls TLS) error {
	server := &http.Server{Handler: s, Protocols: receiver.NewProtocols(), ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 5 * time.Minute, MaxHeaderBytes: 64 << 10}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { s.service.RunJobs(ctx); return nil })
	group.Go(func() error {
		if tls == (TLS{}) {
			return server.Serve(listener)
		}
		return server.ServeTLS(listener, tls.Certificate, tls.Key)
	})
	<-ctx.Done()
	shutdownCtx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
	defer cancel()
	if server.Shutdown(shutdownCtx) != nil {
		_ = server.Close() // an aborted request was never acknowledged
	}
	if err := group.Wait(); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}
