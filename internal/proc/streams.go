package proc

import (
	"io"
	"os"
	"sync"
	"time"
)

// drainTimeout bounds the wait for a pipe that a process outside the tree still has open.
const drainTimeout = 2 * time.Second

// minPipeCapacity is the number of bytes that every pipe accepts without blocking.
const minPipeCapacity = 512

// The indexes of a pipe's ends.
const readEnd, writeEnd = 0, 1

var copyBuffers = sync.Pool{New: func() any { return new([32 << 10]byte) }}

// streams are a command's pipes. Those of os/exec are not used, because its Wait blocks until the last
// descendant has closed them.
type streams struct {
	child      Stdio
	parentEnds []*os.File
	copiers    sync.WaitGroup
}

// openStreams opens pipes that supply stdin, unless it is nil, and copy the output to stdout and stderr.
func openStreams(stdin []byte, stdout, stderr io.Writer) (*streams, error) {
	s := &streams{}
	var err error
	s.child.Out, err = s.openOutput(stdout)
	if err == nil {
		s.child.Err, err = s.openOutput(stderr)
	}
	if err == nil && stdin != nil {
		s.child.In, err = s.openInput(stdin)
	}
	if err != nil {
		s.closeChildEnds()
		s.drainAndClose()
		return nil, err
	}
	return s, nil
}

func (s *streams) openOutput(destination io.Writer) (*os.File, error) {
	ends, err := openPipe(readEnd, true)
	if err != nil {
		return nil, err
	}
	s.parentEnds = append(s.parentEnds, ends[readEnd])
	s.copiers.Go(func() {
		buffer := copyBuffers.Get().(*[32 << 10]byte)
		defer copyBuffers.Put(buffer)
		_, _ = io.CopyBuffer(destination, struct{ io.Reader }{ends[readEnd]}, buffer[:]) // returns when the pipe is closed
	})
	return ends[writeEnd], nil
}

func (s *streams) openInput(data []byte) (*os.File, error) {
	mayBlock := len(data) > minPipeCapacity
	ends, err := openPipe(writeEnd, mayBlock)
	if err != nil {
		return nil, err
	}
	s.parentEnds = append(s.parentEnds, ends[writeEnd])
	writeInput := func() {
		_, _ = ends[writeEnd].Write(data) // a command need not read its input
		ends[writeEnd].Close()
	}
	if mayBlock {
		go writeInput()
	} else {
		writeInput()
	}
	return ends[readEnd], nil
}

// closeChildEnds closes this process's copies of the command's ends.
func (s *streams) closeChildEnds() { closeFiles(s.child.In, s.child.Out, s.child.Err) }

// drainAndClose waits for the end of the output and closes the pipes.
func (s *streams) drainAndClose() {
	timer := time.AfterFunc(drainTimeout, func() { closeFiles(s.parentEnds...) })
	s.copiers.Wait()
	timer.Stop()
	closeFiles(s.parentEnds...)
}

func closeFiles(files ...*os.File) {
	for _, file := range files {
		file.Close() // a nil or closed file returns an error and is otherwise harmless
	}
}
