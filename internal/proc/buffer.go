package proc

import "bytes"

// headBuffer is a writer that stores the first limit bytes.
type headBuffer struct {
	data      []byte
	limit     int
	truncated bool
}

func (h *headBuffer) Write(p []byte) (int, error) {
	storedCount := min(len(p), h.limit-len(h.data))
	h.data = append(h.data, p[:storedCount]...)
	h.truncated = h.truncated || storedCount < len(p)
	return len(p), nil
}

// TailBuffer is a writer that stores the last Limit bytes. It is not safe for concurrent use.
type TailBuffer struct {
	Limit     int
	data      []byte
	truncated bool
}

func (t *TailBuffer) Write(p []byte) (int, error) {
	t.data = append(t.data, p...)
	if len(t.data) > 2*t.Limit {
		t.data, t.truncated = append(t.data[:0], t.data[len(t.data)-t.Limit:]...), true
	}
	return len(p), nil
}

// Bytes returns the stored bytes. Truncated output starts at a line boundary, or else with an ellipsis, by
// which masking finds the rest of a truncated secret.
func (t *TailBuffer) Bytes() []byte {
	if !t.truncated && len(t.data) <= t.Limit {
		return t.data
	}
	tail := t.data[len(t.data)-t.Limit:]
	if _, rest, _ := bytes.Cut(tail, []byte("\n")); len(rest) > 0 {
		return rest
	}
	const ellipsis = "…"
	return append([]byte(ellipsis), tail[min(len(ellipsis), len(tail)):]...)
}
