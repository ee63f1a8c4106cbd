// Package supervisor is the process that starts sandboxed commands on Linux, one at a time.
//
// Go cannot run code between fork and exec, and starting this binary for every command would cost more
// than the command often does. So a copy of this binary stays inside the sandbox and is reused. It runs in
// an init function, and this package imports little, so that it runs before other packages initialize.
package supervisor

// Access is what a command may do to a path and everything beneath it.
type Access int

// The levels of access, in increasing order.
const (
	AccessNone Access = iota
	AccessRead
	AccessWrite
)

// Rule sets the access to an absolute path that contains no symbolic link. The deepest rule applies.
type Rule struct {
	Path   string
	Access Access
}

// Mechanism is the facility of the operating system that enforces the rules.
type Mechanism string

// The mechanisms.
const (
	Namespaces Mechanism = "namespaces"
	Landlock   Mechanism = "landlock"
	Seatbelt   Mechanism = "seatbelt"
)

// Config is the first message to a supervisor. It answers with a [StartResponse].
type Config struct {
	Mechanism Mechanism
	// Rules is sorted by path. The first rule is for "/".
	Rules []Rule
	// PrivateNetwork reports that the supervisor has its own network namespace.
	PrivateNetwork bool
	// SpareDirs lists the directories that store spare inodes under Landlock, one per mount.
	SpareDirs []string
}

// StartRequest asks for one command, whose three standard streams are attached as file descriptors. The
// supervisor answers with a [StartResponse] and, unless that has an error, later with an [ExitResponse].
type StartRequest struct {
	Path      string
	Args, Env []string
	Dir       string
	// Paths lists what this command alone may read and write.
	Paths []string
	// SharedMemoryDir, if set, replaces /dev/shm.
	SharedMemoryDir string
	// Listeners lists the IP:PORT addresses to listen on in the private network. The sockets are attached
	// to the response in this order.
	Listeners []string
}

// StartResponse reports whether a supervisor or a command has started.
type StartResponse struct {
	// Error is empty on success.
	Error string
}

// ExitResponse reports that a command and all its descendants have exited.
type ExitResponse struct {
	WaitStatus uint32
}

// Variable is set in the environment of a supervisor.
const Variable = "EVIGATE_SUPERVISOR"

// The file descriptors that a supervisor inherits.
const (
	// MessageFD is a Unix stream socket for the messages of this file.
	MessageFD = 3
	// ControlFD is a pipe. A byte terminates the current command. The end of the file kills it, and the
	// supervisor then exits, so that nothing outlives its parent.
	ControlFD = 4
)
