package supervisor

import (
	"encoding/gob"
	"errors"
	"io"
	"os"
	"syscall"
)

// maxAttachedFDs bounds the file descriptors of one message.
const maxAttachedFDs = 64

// Conn exchanges messages with attached file descriptors over a Unix stream socket. It is not safe for
// concurrent use.
type Conn struct {
	socket  descriptorSocket
	encoder *gob.Encoder
	decoder *gob.Decoder
}

// NewConn wraps socket, which the caller still closes.
func NewConn(socket *os.File) (*Conn, error) {
	raw, err := socket.SyscallConn()
	if err != nil {
		return nil, err
	}
	c := &Conn{socket: descriptorSocket{file: socket, raw: raw, control: make([]byte, syscall.CmsgSpace(4*maxAttachedFDs))}}
	c.encoder, c.decoder = gob.NewEncoder(&c.socket), gob.NewDecoder(&c.socket)
	return c, nil
}

// Send writes message, and attaches copies of fds.
func (c *Conn) Send(message any, fds ...int) error {
	c.socket.outgoingFDs = fds
	return c.encoder.Encode(message)
}

// Receive reads the next message. The caller owns the returned file descriptors.
func (c *Conn) Receive(message any) ([]int, error) {
	err := c.decoder.Decode(message)
	fds := c.socket.incomingFDs
	c.socket.incomingFDs = nil
	return fds, err
}

// descriptorSocket is a byte stream that carries file descriptors beside its data.
type descriptorSocket struct {
	file                     *os.File
	raw                      syscall.RawConn
	control                  []byte
	outgoingFDs, incomingFDs []int
}

func (s *descriptorSocket) Write(data []byte) (count int, err error) {
	if len(s.outgoingFDs) == 0 {
		return s.file.Write(data)
	}
	rights := syscall.UnixRights(s.outgoingFDs...)
	s.outgoingFDs = nil
	pollErr := s.raw.Write(func(fd uintptr) bool {
		for err = syscall.EINTR; errors.Is(err, syscall.EINTR); {
			count, err = syscall.SendmsgN(int(fd), data, rights, nil, syscall.MSG_NOSIGNAL)
		}
		return !errors.Is(err, syscall.EAGAIN)
	})
	if err := errors.Join(pollErr, err); err != nil || count == len(data) {
		return count, err
	}
	restCount, err := s.file.Write(data[count:])
	return count + restCount, err
}

func (s *descriptorSocket) Read(data []byte) (count int, err error) {
	var controlSize int
	pollErr := s.raw.Read(func(fd uintptr) bool {
		for err = syscall.EINTR; errors.Is(err, syscall.EINTR); {
			count, controlSize, _, _, err = syscall.Recvmsg(int(fd), data, s.control, syscall.MSG_CMSG_CLOEXEC)
		}
		return !errors.Is(err, syscall.EAGAIN)
	})
	if err := errors.Join(pollErr, err); err != nil {
		return 0, err
	}
	if count == 0 {
		return 0, io.EOF
	}
	messages, err := syscall.ParseSocketControlMessage(s.control[:controlSize])
	for i := range messages {
		fds, _ := syscall.ParseUnixRights(&messages[i]) // the socket has no option that adds other messages
		s.incomingFDs = append(s.incomingFDs, fds...)
	}
	return count, err
}

// CloseFDs closes each of fds.
func CloseFDs(fds ...int) {
	for _, fd := range fds {
		_ = syscall.Close(fd) // nothing is buffered in these descriptors
	}
}
