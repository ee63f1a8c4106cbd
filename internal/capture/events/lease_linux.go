package events

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"sync"

	"golang.org/x/sys/unix"
)

// While this process has a read lease on a file (see fcntl(2)), the kernel suspends any open for
// writing, before it truncates, and sends SIGIO. The handler moves the file that is being opened to a
// segment path, puts a new leased file at the events path, and releases the old lease.

// leasedFiles maps each *logFile to its leased descriptor. SIGIO does not identify the file.
var leasedFiles sync.Map

var startLeaseHandler = sync.OnceFunc(func() {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, unix.SIGIO)
	go func() {
		for range signals {
			for f, lease := range leasedFiles.Range {
				if isLeaseBreaking(lease.(*os.File)) {
					f.(*logFile).rotateSegment()
				}
			}
		}
	}()
})

func controlLease(file *os.File, command, argument int) (result int, err error) {
	conn, err := file.SyscallConn()
	if err != nil {
		return 0, err
	}
	controlErr := conn.Control(func(fd uintptr) { result, err = unix.FcntlInt(fd, command, argument) })
	return result, cmp.Or(controlErr, err)
}

func setLease(file *os.File, leaseType int) error {
	_, err := controlLease(file, unix.F_SETLEASE, leaseType)
	return err
}

func isLeaseBreaking(file *os.File) bool {
	leaseType, err := controlLease(file, unix.F_GETLEASE, 0)
	return err == nil && leaseType != unix.F_RDLCK
}

// closeLease unlocks explicitly, because a child between fork and exec shares the descriptor.
func closeLease(file *os.File) {
	_ = setLease(file, unix.F_UNLCK) // fails if the lease has expired
	_ = file.Close()                 // read-only
}

// acquireLease reports false if the file system has no leases. Otherwise f owns file.
func (f *logFile) acquireLease(file *os.File) bool {
	startLeaseHandler()
	if setLease(file, unix.F_RDLCK) != nil {
		return false
	}
	f.lease = file
	leasedFiles.Store(f, file)
	return true
}

func (f *logFile) releaseLease() {
	if f.lease != nil {
		leasedFiles.Delete(f)
		closeLease(f.lease)
		f.lease = nil
	}
}

// rotateSegment runs while a writer is suspended in open.
func (f *logFile) rotateSegment() {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.lease == nil || !isLeaseBreaking(f.lease) {
		return
	}
	f.startPolling()
	finished := slices.DeleteFunc(slices.Clone(f.active), hasWriter)
	f.collectChanges()
	for _, s := range finished {
		f.logRemainder(s)
	}
	f.active = slices.DeleteFunc(f.active, func(s *segment) bool { return slices.Contains(finished, s) })
	if err := f.exchangeCurrent(); err != nil {
		f.err = cmp.Or(f.err, fmt.Errorf("cannot protect the events file against truncation: %w", err))
		f.releaseLease()
	}
}

func (f *logFile) exchangeCurrent() error {
	if len(f.segments) >= maxSegments {
		return fmt.Errorf("it was opened more than %d times; open it once and append", maxSegments)
	}
	segmentPath := formatSegmentPath(f.path, len(f.segments)+1)
	file, next, err := createSegment(segmentPath)
	if err != nil {
		return err
	}
	if err = setLease(file, unix.F_RDLCK); err == nil {
		err = unix.Renameat2(unix.AT_FDCWD, segmentPath, unix.AT_FDCWD, f.path, unix.RENAME_EXCHANGE)
	}
	if err != nil {
		closeLease(file)
		return errors.Join(err, os.Remove(segmentPath))
	}
	f.current.path, next.path = segmentPath, f.path
	f.segments, f.active = append(f.segments, f.current), append(f.active, f.current)
	previous := f.lease
	f.current, f.lease = next, file
	leasedFiles.Store(f, file)
	closeLease(previous)
	return nil
}

// hasWriter uses the kernel's refusal of a read lease on a file that is open for writing.
func hasWriter(s *segment) bool {
	file, err := os.OpenFile(s.path, os.O_RDONLY|unix.O_NONBLOCK|unix.O_NOFOLLOW, 0)
	if err != nil {
		return false
	}
	defer closeLease(file)
	return setLease(file, unix.F_RDLCK) != nil
}
