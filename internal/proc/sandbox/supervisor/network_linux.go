package supervisor

import (
	"errors"
	"fmt"
	"net/netip"

	"golang.org/x/sys/unix"
)

// enableLoopback brings up the only interface of a new network namespace.
func enableLoopback() error {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer CloseFDs(socket)
	request, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	request.SetUint16(unix.IFF_UP | unix.IFF_LOOPBACK | unix.IFF_RUNNING)
	return unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, request)
}

// openListeners returns a listening TCP socket for each of addresses, or none and an error.
func openListeners(addresses []string) (sockets []int, err error) {
	for _, address := range addresses {
		socket, err := openListener(address)
		if err != nil {
			CloseFDs(sockets...)
			return nil, fmt.Errorf("listening on %s in the sandbox: %w", address, err)
		}
		sockets = append(sockets, socket)
	}
	return sockets, nil
}

func openListener(address string) (int, error) {
	parsed, err := netip.ParseAddrPort(address)
	if err != nil {
		return 0, err
	}
	family, socketAddress := unix.AF_INET6, unix.Sockaddr(&unix.SockaddrInet6{Addr: parsed.Addr().As16(), Port: int(parsed.Port())})
	if parsed.Addr().Is4() {
		family, socketAddress = unix.AF_INET, &unix.SockaddrInet4{Addr: parsed.Addr().As4(), Port: int(parsed.Port())}
	}
	socket, err := unix.Socket(family, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return 0, err
	}
	// The connections of the previous command may still be in TIME_WAIT.
	err = errors.Join(unix.SetsockoptInt(socket, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1), unix.Bind(socket, socketAddress), unix.Listen(socket, unix.SOMAXCONN))
	if err != nil {
		CloseFDs(socket)
	}
	return socket, err
}
