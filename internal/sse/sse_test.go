package sse

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
)

func readAllEvents(reader io.Reader, maxEventBytes int) (raw []byte, events []string, err error) {
	for event, err := range ReadEvents(reader, maxEventBytes) {
		if err != nil {
			return raw, events, err
		}
		raw, events = append(raw, event.Raw...), append(events, fmt.Sprintf("%s|%s|%s|%s", event.Name, event.ID, event.Retry, event.Data))
	}
	return raw, events, nil
}

func TestReadEventsParsesFields(t *testing.T) {
	for stream, expected := range map[string][]string{
		"\uFEFFevent: a\nid: 7\nretry: 5\ndata:  x\ndata\n\n": {"a|7|5| x\n"},
		"data:1\r\rdata: 2\r\n\r\n: comment\n\n":              {"|||1", "|||2", "|||"},
		"data: 1\n\ndata: unterminated\n":                     {"|||1"},
		string(Encode("a", []byte("1\r\n2\r3\n"))):            {"a|||1\n2\n3\n"},
	} {
		if _, actual, err := readAllEvents(strings.NewReader(stream), 100); err != nil || !slices.Equal(actual, expected) {
			t.Errorf("%q: got %q, %v; expected %q", stream, actual, err, expected)
		}
	}
}

func TestReadEventsReturnsErrors(t *testing.T) {
	for _, stream := range []string{"data: " + strings.Repeat("x", 100) + "\n\n", strings.Repeat("data: x\n", 20) + "\n"} {
		if _, events, err := readAllEvents(strings.NewReader(stream), 100); !errors.Is(err, ErrTooLarge) || events != nil {
			t.Errorf("%q: got %q, %v; expected ErrTooLarge", stream, events, err)
		}
	}
	if _, _, err := readAllEvents(iotest.ErrReader(io.ErrClosedPipe), 100); !errors.Is(err, io.ErrClosedPipe) {
		t.Errorf("got %v, expected the reader's error", err)
	}
}

// Raw must parse to the same events as the stream, however the stream is divided into reads.
func FuzzReadEvents(f *testing.F) {
	for _, seed := range []string{"data: 1\n\n", "id: 7\rdata:1\r\ndata: 2\r\n\r\n: x\n\n", "data"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, stream string) {
		raw, expected, _ := readAllEvents(strings.NewReader(stream), 1<<24)
		_, fromRaw, _ := readAllEvents(bytes.NewReader(raw), 1<<24)
		_, byByte, _ := readAllEvents(iotest.OneByteReader(strings.NewReader(stream)), 1<<24)
		if !slices.Equal(expected, fromRaw) || !slices.Equal(expected, byByte) {
			t.Errorf("%q: got %q, byte by byte %q, and from Raw %q", stream, expected, byByte, fromRaw)
		}
	})
}
