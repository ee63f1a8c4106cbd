package receiver

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/klauspost/compress/gzip"
	"golang.org/x/sync/semaphore"

	"github.com/evigate/evigate/internal/problem"
)

// Limits on one request.
const (
	maxBodyBytes         = 20 << 20 // before decompression; the maximum that OTLP recommends
	maxDecompressedBytes = 32 << 20
)

const (
	// A request that cannot acquire capacity within acquireTimeout is rejected with status 429.
	acquireTimeout = 2 * time.Second
	// readTimeout is the read timeout that stops a stalled client from retaining its capacity.
	readTimeout = 30 * time.Second
	// minReservationBytes is the capacity that every request acquires at least, which bounds the request count.
	minReservationBytes = 64 << 10
)

// HTTPError is an error with the HTTP status of the response.
type HTTPError struct {
	Status  int
	Message string
}

func (r *HTTPError) Error() string { return r.Message }

func (r *HTTPError) isRetryable() bool {
	return r.Status == http.StatusTooManyRequests || r.Status == http.StatusServiceUnavailable
}

// ToHTTPError returns the HTTPError in err. Any other error is a server error, and becomes status 503.
func ToHTTPError(err error) *HTTPError {
	if r, ok := errors.AsType[*HTTPError](err); ok {
		return r
	}
	return &HTTPError{http.StatusServiceUnavailable, "nothing was acknowledged; send it again: " + err.Error()}
}

// BodyReader reads request bodies within the size limits, and bounds the total buffered bytes, so that overload causes
// back-pressure instead of memory exhaustion.
type BodyReader struct {
	// Capacity is acquired for the raw body, then for the decompressed body. With one semaphore, requests could deadlock
	// between the two steps.
	rawCapacity, decompressedCapacity *semaphore.Weighted
}

// NewBodyReader returns a BodyReader with capacity for two raw bodies and one decompressed body of the maximum size.
func NewBodyReader() *BodyReader {
	return &BodyReader{semaphore.NewWeighted(2 * maxBodyBytes), semaphore.NewWeighted(maxDecompressedBytes)}
}

// ReadBody reads and decompresses the body of r and passes it to consume, which must not retain it.
func (br *BodyReader) ReadBody(w http.ResponseWriter, r *http.Request, consume func(body []byte) error) error {
	isGzip, err := isGzipEncoded(r, "Content-Encoding")
	if err != nil {
		return err
	}
	return br.readRawBody(w, r, func(body []byte) error { return br.decompressBody(r.Context(), body, isGzip, consume) })
}

func isGzipEncoded(r *http.Request, header string) (bool, error) {
	encoding := strings.ToLower(r.Header.Get(header))
	if encoding != "" && encoding != "identity" && encoding != "gzip" {
		return false, &HTTPError{http.StatusUnsupportedMediaType, fmt.Sprintf("%s %q is not supported; use gzip or none", header, problem.TruncateText(encoding, 200))}
	}
	return encoding == "gzip", nil
}

func (br *BodyReader) readRawBody(w http.ResponseWriter, r *http.Request, consume func(body []byte) error) error {
	if r.ContentLength > maxBodyBytes {
		return newTooLargeError("the body", maxBodyBytes)
	}
	controller := http.NewResponseController(w)
	_ = controller.SetReadDeadline(time.Now().Add(readTimeout)) // fails only for a writer without a connection
	raw := &meteredReader{ctx: r.Context(), reader: r.Body, capacity: br.rawCapacity, limit: maxBodyBytes, description: "the body"}
	defer raw.releaseCapacity()
	body, err := raw.readAll(r.ContentLength)
	if err != nil {
		return err
	}
	_ = controller.SetReadDeadline(time.Time{})
	return consume(body)
}

// decompressBody calls consume with the decompressed body, after acquiring capacity for it.
func (br *BodyReader) decompressBody(ctx context.Context, body []byte, isGzip bool, consume func([]byte) error) error {
	decompressed := &meteredReader{ctx: ctx, capacity: br.decompressedCapacity, limit: maxDecompressedBytes, description: "the decompressed body"}
	defer decompressed.releaseCapacity()
	if !isGzip {
		if err := decompressed.reserveCapacity(int64(len(body))); err != nil {
			return err
		}
		return consume(body)
	}
	// The gzip trailer contains the decompressed size modulo 2^32. It is used only as a capacity hint.
	size := int64(0)
	for i := 1; i <= 4 && len(body) >= 4; i++ {
		size = size<<8 | int64(body[len(body)-i])
	}
	z, err := gzip.NewReader(bytes.NewReader(body))
	if err != nil {
		return &HTTPError{http.StatusBadRequest, "the body is not gzip: " + err.Error()}
	}
	decompressed.reader = z
	body, err = decompressed.readAll(min(size, maxDecompressedBytes))
	if err != nil {
		return err
	}
	return consume(body)
}

type meteredReader struct {
	ctx                  context.Context
	reader               io.Reader
	capacity             *semaphore.Weighted
	limit, reservedBytes int64
	description          string
}

func (m *meteredReader) reserveCapacity(total int64) error {
	total = min(max(total, minReservationBytes), m.limit)
	if total <= m.reservedBytes {
		return nil
	}
	ctx, cancel := context.WithTimeout(m.ctx, acquireTimeout)
	defer cancel()
	if m.capacity.Acquire(ctx, total-m.reservedBytes) != nil {
		return &HTTPError{http.StatusTooManyRequests, "the server is busy and stored nothing; send it again"}
	}
	m.reservedBytes = total
	return nil
}

func (m *meteredReader) releaseCapacity() { m.capacity.Release(m.reservedBytes) }

func (m *meteredReader) readAll(expected int64) ([]byte, error) {
	var body bytes.Buffer
	for size := max(expected, 4096); ; size = min(2*size, m.limit) {
		if err := m.reserveCapacity(size); err != nil {
			return nil, err
		}
		body.Grow(int(size) - body.Len() + 1 + bytes.MinRead)
		_, err := io.CopyN(&body, m.reader, size+1-int64(body.Len()))
		switch {
		case errors.Is(err, io.EOF):
			return body.Bytes(), nil
		case errors.Is(err, os.ErrDeadlineExceeded): // after status 400 the client would drop valid data
			return nil, &HTTPError{http.StatusServiceUnavailable, "timeout reading the body, and nothing was stored; send it again"}
		case err != nil:
			return nil, &HTTPError{http.StatusBadRequest, fmt.Sprintf("%s cannot be read: %v", m.description, err)}
		case size == m.limit:
			return nil, newTooLargeError(m.description, m.limit)
		}
	}
}

func newTooLargeError(description string, limit int64) *HTTPError {
	return &HTTPError{http.StatusRequestEntityTooLarge, fmt.Sprintf("%s exceeds the limit of %d MiB; send smaller batches", description, limit>>20)}
}
