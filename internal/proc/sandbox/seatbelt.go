package sandbox

import (
	"fmt"
	"net"
	"slices"
	"strings"

	"github.com/evigate/evigate/internal/proc"
	"github.com/evigate/evigate/internal/proc/sandbox/supervisor"
)

// seatbeltProgram applies a Seatbelt profile and then executes a command.
const seatbeltProgram = "/usr/bin/sandbox-exec"

// seatbeltBackend is the backend of macOS. It is built on every system, so that tests can cover its profile.
type seatbeltBackend struct {
	rules  []supervisor.Rule
	strict bool
}

func (b *seatbeltBackend) start(command *proc.Command, stdio proc.Stdio, _ string) (proc.Process, error) {
	cmd := command.ToCmd()
	if cmd.Err != nil { // sandbox-exec would report a missing program as the agent's own failure
		return nil, cmd.Err
	}
	wrapped := *command
	wrapped.Args = slices.Concat(b.buildArgs(command), []string{cmd.Path}, command.Args[1:])
	return proc.Direct{}.Start(&wrapped, stdio)
}

func (b *seatbeltBackend) close() {}

// buildArgs returns the arguments that precede the command. In a profile the last matching line applies. Paths
// are passed as parameters, so that none is parsed as part of the profile.
func (b *seatbeltBackend) buildArgs(command *proc.Command) []string {
	rules := slices.Clip(b.rules)
	for _, path := range command.Paths {
		rules = append(rules, supervisor.Rule{Path: path, Access: supervisor.AccessWrite})
	}
	args := []string{seatbeltProgram}
	profile := []string{"(version 1)", "(allow default)", "(deny process-info* signal)", "(allow process-info* signal (target same-sandbox))"}
	for i, rule := range rules {
		args = append(args, "-D", fmt.Sprintf("PATH%d=%s", i, rule.Path))
		actions := [...][2]string{supervisor.AccessNone: {"deny", "deny"}, supervisor.AccessRead: {"allow", "deny"}, supervisor.AccessWrite: {"allow", "allow"}}[rule.Access]
		profile = append(profile, fmt.Sprintf(`(%[1]s file-read-data (subpath (param "PATH%[3]d"))) (%[2]s file-write* (subpath (param "PATH%[3]d")))`, actions[0], actions[1], i))
	}
	if b.strict {
		profile = append(profile, `(allow file-write-data (subpath "/dev"))`, "(deny network*)")
		for _, endpoint := range command.Endpoints {
			_, port, _ := net.SplitHostPort(endpoint) // an endpoint is the address of a listener
			profile = append(profile, fmt.Sprintf(`(allow network-outbound (remote tcp "localhost:%s"))`, port))
		}
	}
	return append(args, "-p", strings.Join(profile, "\n"), "--")
}
