package app

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"time"

	"github.com/evigate/evigate/internal/loopback"
	"github.com/evigate/evigate/internal/problem"
	"github.com/evigate/evigate/internal/viewer"
)

// DefaultViewerAddress is tried before a free port, so that links to the viewer stay valid after a restart.
const DefaultViewerAddress = "127.0.0.1:7341"

// ServeViewer serves the viewer at the loopback address, which may be empty, until ctx is cancelled.
// It calls onReady with the URL of the first page after the runs are loaded.
func ServeViewer(ctx context.Context, address string, options viewer.Options, onReady func(url string)) error {
	listener, err := listenOnLoopback(address)
	if err != nil {
		return err
	}
	defer listener.Close()
	server, err := viewer.New(ctx, options)
	if err != nil {
		return err
	}
	onReady("http://" + listener.Addr().String() + server.GetStartURL())
	httpServer := &http.Server{Handler: server.NewHandler(), ReadHeaderTimeout: 10 * time.Second}
	defer context.AfterFunc(ctx, func() { _ = httpServer.Close() })()
	err = httpServer.Serve(listener)
	server.Wait()
	if errors.Is(err, http.ErrServerClosed) {
		return nil
	}
	return err
}

// ResolveViewerPaths rejects pipes, and returns defaultDirectory if paths is empty.
func ResolveViewerPaths(paths []string, defaultDirectory string) ([]string, error) {
	for _, path := range paths {
		if path == "-" || isPipe(path) {
			return nil, problem.New(fmt.Sprintf("invalid path %q: the viewer reloads its files, so it cannot read a pipe", path), "save the input to a file, and name that")
		}
	}
	if len(paths) > 0 {
		return paths, nil
	}
	if _, err := os.Stat(defaultDirectory); err != nil {
		return nil, problem.New("the default directory "+defaultDirectory+" does not exist", "name a run directory or a log, or make a run with evigate demo")
	}
	return []string{defaultDirectory}, nil
}

func listenOnLoopback(address string) (net.Listener, error) {
	if address == "" {
		if listener, err := net.Listen("tcp", DefaultViewerAddress); err == nil {
			return listener, nil
		}
		address = "127.0.0.1:0"
	}
	if !loopback.IsLoopbackHost(address) {
		return nil, problem.New(fmt.Sprintf("--listen %s is not a loopback address, and the viewer has no login", address),
			"use one such as "+DefaultViewerAddress+", with an SSH tunnel from another machine; to share a report, use --format html")
	}
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("%w; set --listen to another HOST:PORT, or omit it", err)
	}
	return listener, nil
}
