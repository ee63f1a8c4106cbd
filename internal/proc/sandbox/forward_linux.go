package sandbox

import (
	"context"
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
)

// listListenerAddresses returns the distinct endpoints as IP:PORT.
func listListenerAddresses(endpoints []string) []string {
	addresses := make([]string, len(endpoints))
	for i, endpoint := range endpoints {
		addresses[i] = strings.Replace(endpoint, "localhost:", "127.0.0.1:", 1)
	}
	slices.Sort(addresses)
	return slices.Compact(addresses)
}

// forwardListeners relays each connection to listenerFDs[i], a socket in the sandbox's network, to addresses[i]
// in this process's network, until stop is called. It closes listenerFDs.
func forwardListeners(listenerFDs []int, addresses []string) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var listeners []net.Listener
	for i, fd := range listenerFDs {
		file := os.NewFile(uintptr(fd), addresses[i])
		listener, err := net.FileListener(file)
		file.Close()
		if err != nil {
			continue // the command's connections are refused
		}
		listeners = append(listeners, listener)
		go func() {
			for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
				go relayConnection(ctx, client, addresses[i])
			}
		}()
	}
	return func() {
		cancel()
		for _, listener := range listeners {
			listener.Close() // synchronously, since the next command may need the port
		}
	}
}

// relayConnection copies between client and a new connection to address. When ctx ends it stops reading from
// address, but still delivers what the client has sent, as the kernel does for a process that has exited.
func relayConnection(ctx context.Context, client net.Conn, address string) {
	defer client.Close()
	server, err := net.Dial("tcp", address)
	if err != nil {
		return
	}
	defer server.Close()
	var copiers sync.WaitGroup
	for _, direction := range [][2]net.Conn{{server, client}, {client, server}} {
		copiers.Go(func() {
			_, _ = io.Copy(direction[0], direction[1]) // either peer sees the connection end
			_ = direction[0].(*net.TCPConn).CloseWrite()
		})
	}
	defer context.AfterFunc(ctx, func() { _ = server.(*net.TCPConn).CloseRead() })()
	copiers.Wait()
}
