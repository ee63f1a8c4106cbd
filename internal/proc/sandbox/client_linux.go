package sandbox

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/evigate/evigate/internal/proc"
	"github.com/evigate/evigate/internal/proc/sandbox/supervisor"
)

// supervisorClient is this process's end of a running supervisor.
type supervisorClient struct {
	cmd             *exec.Cmd
	conn            *supervisor.Conn
	socket, control *os.File
}

// startSupervisor starts a supervisor and waits until it has applied config.
func startSupervisor(config *supervisor.Config) (*supervisorClient, error) {
	c, err := spawnSupervisor(buildProcessAttributes(config))
	if err != nil {
		return nil, err
	}
	c.conn, err = supervisor.NewConn(c.socket)
	if err == nil {
		err = c.conn.Send(config)
	}
	var response supervisor.StartResponse
	if err == nil {
		_, err = c.conn.Receive(&response)
	}
	if response.Error != "" {
		err = errors.New(response.Error)
	}
	if err != nil {
		c.stop()
		return nil, err
	}
	return c, nil
}

func spawnSupervisor(attributes *syscall.SysProcAttr) (*supervisorClient, error) {
	executable, err := proc.GetExecutable()
	if err != nil {
		return nil, err
	}
	controlReader, controlWriter, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer controlReader.Close()
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		controlWriter.Close()
		return nil, os.NewSyscallError("socketpair", err)
	}
	_ = unix.SetNonblock(fds[0], true) // cannot fail on a new socket
	childSocket := os.NewFile(uintptr(fds[1]), "supervisor")
	defer childSocket.Close()
	c := &supervisorClient{socket: os.NewFile(uintptr(fds[0]), "supervisor"), control: controlWriter}
	c.cmd = &exec.Cmd{
		Path: executable, Args: []string{"evigate-sandbox"}, Dir: "/", Env: []string{supervisor.Variable + "=1", "GORACE=atexit_sleep_ms=0"},
		ExtraFiles: []*os.File{childSocket, controlReader}, SysProcAttr: attributes,
	}
	if err := c.cmd.Start(); err != nil {
		c.stop()
		return nil, fmt.Errorf("clone: %w", errors.Unwrap(err))
	}
	return c, nil
}

// stop ends the supervisor with its command, if it has one, and waits for it.
func (c *supervisorClient) stop() {
	c.socket.Close()
	c.control.Close()
	_ = c.cmd.Wait() // its exit status adds nothing
}

func buildProcessAttributes(config *supervisor.Config) *syscall.SysProcAttr {
	// A new session has no controlling terminal, so a command cannot inject input into the user's shell.
	attributes := &syscall.SysProcAttr{Setsid: true}
	if config.Mechanism != supervisor.Namespaces {
		return attributes
	}
	attributes.Cloneflags = unix.CLONE_NEWUSER | unix.CLONE_NEWNS | unix.CLONE_NEWPID
	if config.PrivateNetwork {
		attributes.Cloneflags |= unix.CLONE_NEWNET
	}
	if os.Geteuid() == 0 && hasCapability(unix.CAP_SETUID) && hasCapability(unix.CAP_SETGID) {
		// Root keeps its power over the files of other users only if their ids are mapped too.
		attributes.UidMappings, attributes.GidMappings = readIdentityMap("/proc/self/uid_map"), readIdentityMap("/proc/self/gid_map")
		setgroups, _ := os.ReadFile("/proc/self/setgroups")
		attributes.GidMappingsEnableSetgroups = strings.TrimSpace(string(setgroups)) == "allow"
		return attributes
	}
	attributes.UidMappings = []syscall.SysProcIDMap{{ContainerID: os.Geteuid(), HostID: os.Geteuid(), Size: 1}}
	attributes.GidMappings = []syscall.SysProcIDMap{{ContainerID: os.Getegid(), HostID: os.Getegid(), Size: 1}}
	attributes.AmbientCaps = []uintptr{unix.CAP_SYS_ADMIN, unix.CAP_NET_ADMIN, unix.CAP_NET_BIND_SERVICE, unix.CAP_DAC_OVERRIDE}
	return attributes
}

func hasCapability(capability int) bool {
	header, sets := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, [2]unix.CapUserData{}
	return unix.Capget(&header, &sets[0]) == nil && sets[capability/32].Effective&(1<<(capability%32)) != 0
}

// readIdentityMap maps each id that exists in this user namespace, according to the file at path, to itself.
func readIdentityMap(path string) (mappings []syscall.SysProcIDMap) {
	data, _ := os.ReadFile(path) // with no mapping, the supervisor reports that it cannot mount
	for line := range strings.Lines(string(data)) {
		var firstID, parentID, count int
		if _, err := fmt.Sscan(line, &firstID, &parentID, &count); err == nil {
			mappings = append(mappings, syscall.SysProcIDMap{ContainerID: firstID, HostID: firstID, Size: count})
		}
	}
	return mappings
}
