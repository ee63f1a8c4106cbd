package source

import (
	"bytes"
	"io"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"
)

func TestDecompressedSizeIsLimited(t *testing.T) {
	if testing.Short() {
		t.Skip("decompresses 1 GiB")
	}
	encoder, _ := zstd.NewWriter(nil)
	frame := encoder.EncodeAll(make([]byte, 8<<20), nil)
	r, _, err := decodeStream(t.Context(), io.NopCloser(bytes.NewReader(bytes.Repeat(frame, 200))))
	if err != nil {
		t.Fatal(err)
	}
	if n, err := io.Copy(io.Discard, r); err == nil || !strings.Contains(err.Error(), "limit of 1 GiB") || n > maxDecompressedBytes+1<<20 {
		t.Errorf("read %d: %v", n, err)
	}
}
