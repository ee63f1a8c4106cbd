package execute

import (
	"fmt"

	"github.com/evigate/evigate/internal/capture/httpproxy"
	"github.com/evigate/evigate/internal/run/agent"
)

// startEgressProxy starts the proxy through which a command agent reaches the network in strict mode.
func (e *execution) startEgressProxy() (err error) {
	c := e.local.sandbox
	if c == nil || !c.config.Strict || e.Idle || !e.runsCommandAgent() {
		return nil
	}
	e.egressProxy, err = httpproxy.Start(httpproxy.Config{Allowlist: c.allowlist})
	if err != nil {
		return fmt.Errorf("starting the sandbox's HTTP proxy: %w", err)
	}
	return nil
}

// addEgressAccess gives request access to the proxy, and to the allowed ports of this machine.
func (e *execution) addEgressAccess(request *agent.Request) {
	if proxy := e.egressProxy; proxy != nil {
		request.Env = append(request.Env, proxy.GetEnv()...)
		request.Endpoints = append(append(request.Endpoints, proxy.GetAddress()), e.local.sandbox.allowlist.ListLoopbackAddresses()...)
	}
}

func (e *execution) stopEgressProxy() {
	if e.egressProxy != nil {
		e.deniedHosts = e.egressProxy.Close()
	}
}
