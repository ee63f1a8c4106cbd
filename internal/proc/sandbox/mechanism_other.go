//go:build !linux

package sandbox

import (
	"fmt"
	"runtime"

	"github.com/evigate/evigate/internal/proc/sandbox/supervisor"
)

// DetectMechanism returns the mechanism that [New] uses on this machine, or why there is none.
func DetectMechanism() (Mechanism, error) {
	if runtime.GOOS != "darwin" {
		return "", fmt.Errorf("evigate has no sandbox for %s", runtime.GOOS)
	}
	return supervisor.Seatbelt, nil
}

func newBackend(_ Mechanism, rules []supervisor.Rule, _ string, strict bool) (backend, error) {
	return &seatbeltBackend{rules: rules, strict: strict}, nil
}

func listBypassPaths(bool) []string { return nil }
