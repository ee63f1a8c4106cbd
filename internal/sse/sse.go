// Package sse reads and writes server-sent events, as the HTML standard defines them.
package sse

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"iter"
	"mime"
	"net/http"
)

// ContentType is the media type of an event stream.
const ContentType = "text/event-stream"

// ErrTooLarge is wrapped by the error for an event that exceeds the size limit.
var ErrTooLarge = errors.New("an event exceeds the size limit")

// IsStream reports whether the Content-Type of header is [ContentType].
func IsStream(header http.Header) bool {
	mediaType, _, _ := mime.ParseMediaType(header.Get("Content-Type"))
	return mediaType == ContentType
}

// Event is the lines of a stream up to an empty line. A block of comments is an Event without Data,
// so that a proxy can relay keep-alives.
type Event struct {
	// Raw is the event's text with LF line ends and no byte order mark. It parses to the same event.
	Raw []byte
	// Data is the values of the data fields, joined by LF.
	Data            []byte
	Name, ID, Retry string
}

// Encode returns an event with one data field for each line of data. An empty name is omitted.
func Encode(name string, data []byte) []byte {
	var encoded []byte
	if name != "" {
		encoded = fmt.Appendf(encoded, "event: %s\n", name)
	}
	data = bytes.ReplaceAll(bytes.ReplaceAll(data, []byte("\r\n"), []byte("\n")), []byte("\r"), []byte("\n"))
	for line := range bytes.SplitSeq(data, []byte("\n")) {
		encoded = fmt.Appendf(encoded, "data: %s\n", line)
	}
	return append(encoded, '\n')
}

// ReadEvents yields each event of reader as soon as it is complete. The caller may retain it. A read
// error, or an event over maxEventBytes, is yielded last. An unterminated last event is discarded.
func ReadEvents(reader io.Reader, maxEventBytes int) iter.Seq2[Event, error] {
	return func(yield func(Event, error) bool) {
		scanner := bufio.NewScanner(reader)
		scanner.Buffer(nil, maxEventBytes)
		scanner.Split(newLineSplitter())
		var event Event
		for scanner.Scan() {
			line := bytes.TrimLeft(scanner.Bytes(), "\uFEFF")
			event.addLine(line)
			if len(event.Raw) > maxEventBytes {
				break
			}
			if len(line) == 0 {
				event.Data = bytes.TrimSuffix(event.Data, []byte("\n"))
				if !yield(event, nil) {
					return
				}
				event = Event{}
			}
		}
		if err := scanner.Err(); len(event.Raw) > maxEventBytes || errors.Is(err, bufio.ErrTooLong) {
			yield(Event{}, fmt.Errorf("%w of %d bytes", ErrTooLarge, maxEventBytes))
		} else if err != nil {
			yield(Event{}, err)
		}
	}
}

func (e *Event) addLine(line []byte) {
	e.Raw = append(append(e.Raw, line...), '\n')
	field, value, _ := bytes.Cut(line, []byte(":"))
	value = bytes.TrimPrefix(value, []byte(" "))
	switch string(field) {
	case "data":
		e.Data = append(append(e.Data, value...), '\n')
	case "event":
		e.Name = string(value)
	case "id":
		e.ID = string(value)
	case "retry":
		e.Retry = string(value)
	}
}

// newLineSplitter splits at CR, LF or CRLF. It returns a line at its CR without waiting for a
// following LF, because the stream may be idle for a long time.
func newLineSplitter() bufio.SplitFunc {
	isAfterCR := false
	return func(data []byte, _ bool) (advance int, line []byte, _ error) {
		if isAfterCR && bytes.HasPrefix(data, []byte("\n")) {
			advance = 1
		}
		end := bytes.IndexAny(data[advance:], "\r\n")
		if end < 0 {
			return 0, nil, nil
		}
		isAfterCR = data[advance+end] == '\r'
		return advance + end + 1, data[advance : advance+end], nil
	}
}
