package tracefile

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/evigate/evigate/internal/importer/source"
	"github.com/evigate/evigate/internal/jsonscan"
	"github.com/evigate/evigate/internal/otlp"
	"github.com/evigate/evigate/internal/problem"
)

// The wire tags of fields 1 and 2 with the length-delimited type.
const (
	firstFieldTag  = 0x0a
	secondFieldTag = 0x12
)

var errMalformedProtobuf = problem.New("the protobuf is malformed", jsonscan.RemedyCopyAgain)

// hasRequestPrefix reports whether data starts with three nested length-delimited fields, as an export request does.
func hasRequestPrefix(data []byte) bool {
	limit := uint64(1 << 31)
	for depth := range 3 {
		if len(data) < 2 || data[0] != firstFieldTag && (depth == 0 || data[0] != secondFieldTag) {
			return false
		}
		size, n := protowire.ConsumeVarint(data[1:])
		if n < 0 || size >= limit {
			return false
		}
		data = data[1+n:]
		if size > 0 {
			limit = size
		} else if depth == 0 {
			return false
		}
	}
	return true
}

func hasFramePrefix(data []byte) bool {
	return len(data) > source.FrameHeaderSize && data[0] < firstFieldTag && hasRequestPrefix(data[source.FrameHeaderSize:])
}

// scanProtobuf yields each resource of one or more export requests, with or without length prefixes.
func scanProtobuf(file io.Reader, yield func(Chunk) error) error {
	r := bufio.NewReaderSize(file, source.HeadSize)
	head, _ := r.Peek(64)
	framed := hasFramePrefix(head)
	for {
		if _, err := r.Peek(1); err != nil {
			if errors.Is(err, io.EOF) {
				return nil
			}
			return err
		}
		request, err := readRequest(r, framed)
		for err == nil && len(request) > 0 {
			_, _, n := protowire.ConsumeField(request)
			if n < 0 {
				return errMalformedProtobuf
			}
			err, request = yield(protobufChunk(request[:n])), request[n:]
		}
		if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			return problem.New("the file is truncated: unexpected end of protobuf", jsonscan.RemedyCopyAgain)
		}
		if err != nil {
			return err
		}
	}
}

// readRequest reads one frame, or one top-level field if framed is false.
func readRequest(r *bufio.Reader, framed bool) ([]byte, error) {
	const maxPreallocatedBytes = 8 << 20
	var request bytes.Buffer
	var size uint64
	if framed {
		var length [source.FrameHeaderSize]byte
		if _, err := io.ReadFull(r, length[:]); err != nil {
			return nil, err
		}
		size = uint64(binary.BigEndian.Uint32(length[:]))
	} else {
		if tag, _ := r.ReadByte(); tag != firstFieldTag {
			return nil, errMalformedProtobuf
		}
		var err error
		size, err = binary.ReadUvarint(r)
		if err != nil {
			return nil, err
		}
		request.Write(protowire.AppendVarint([]byte{firstFieldTag}, size))
	}
	if size > jsonscan.MaxValueBytes {
		return nil, problem.New(fmt.Sprintf("one batch is larger than the limit of %d MiB", jsonscan.MaxValueBytes>>20), "export smaller batches")
	}
	request.Grow(int(min(size, maxPreallocatedBytes)) + bytes.MinRead)
	_, err := io.CopyN(&request, r, int64(size))
	return request.Bytes(), err
}

// protobufChunk is an export request with one resource.
type protobufChunk []byte

func (p protobufChunk) Size() int { return len(p) }

func (p protobufChunk) ReadSpans(r *otlp.Reader, b *otlp.Batch) error {
	signal, ok := detectSignal(p, 0)
	if !ok {
		signal = otlp.Traces // the chunk is empty or corrupt
	}
	if err := r.DecodeProtobuf(signal, p, b); err != nil {
		return problem.New("the protobuf cannot be read: "+err.Error(), jsonscan.RemedyCopyAgain)
	}
	return nil
}

// detectSignal infers the signal from the first item, since a file does not record it. Only a span has IDs of 16 and 8
// bytes in fields 1 and 2, or a time in field 7; a log record has no bytes in fields 1 and 2.
func detectSignal(data []byte, depth int) (otlp.Signal, bool) {
	const itemDepth = 3 // request, resource, scope, item
	signal, ids := otlp.Logs, 0
	for len(data) > 0 {
		number, kind, n := protowire.ConsumeField(data)
		if n < 0 {
			return 0, false
		}
		_, _, tag := protowire.ConsumeTag(data)
		inner, _ := protowire.ConsumeBytes(data[tag:n])
		data = data[n:]
		switch isBytes := kind == protowire.BytesType; {
		case depth < itemDepth:
			if isBytes && (depth == 0 || number == 2 || number == 1000) { // field 1000 contained the scopes before OTLP 0.15
				if found, ok := detectSignal(inner, depth+1); ok {
					return found, true
				}
			}
		case number == 7 && kind == protowire.Fixed64Type:
			return otlp.Traces, true
		case isBytes && number <= 2:
			signal = otlp.Metrics
			if len(inner) == 16/int(number) {
				ids++
			}
		}
	}
	if ids == 2 {
		signal = otlp.Traces
	}
	return signal, depth == itemDepth
}
