//go:build linux && !amd64 && !arm64

package supervisor

// auditArchitecture matches no architecture, so that no call is brokered.
const auditArchitecture = 0

var architectureCalls map[int32]brokeredCall
