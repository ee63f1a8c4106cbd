package ledger

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/evigate/evigate/evidence"
)

type countingSink struct {
	evidence.Memory
	lines *atomic.Int64
}

func (c *countingSink) Record(r *evidence.Record, at evidence.Origin) error {
	if r.Task != fmt.Sprint(at.Line) {
		return fmt.Errorf("task %s arrived as line %d", r.Task, at.Line)
	}
	c.lines.Add(1)
	return nil
}

func TestScanNumbersLinesAndReportsTheFirstError(t *testing.T) {
	var b bytes.Buffer
	const lines = 100_000
	for i := 1; i <= lines; i++ {
		fmt.Fprintf(&b, "{\"task\":%d,\"steps\":1}\n", i)
	}
	var n atomic.Int64
	newSink := func() evidence.Sink { return &countingSink{lines: &n} }
	if err := scan(bytes.NewReader(b.Bytes()), "f", 8, newSink); err != nil || n.Load() != lines {
		t.Fatal(n.Load(), err)
	}
	broken := strings.ReplaceAll(b.String(), `0000,"steps":1`, `0000,"steps":-1`)
	if err := scan(strings.NewReader(broken), "f", 8, newSink); err == nil || !strings.HasPrefix(err.Error(), "f:10000: ") {
		t.Errorf("got %v, expected line 10000", err)
	}

	var packed bytes.Buffer
	zw := gzip.NewWriter(&packed)
	if _, err := zw.Write(b.Bytes()); err != nil || zw.Close() != nil {
		t.Fatal(err)
	}
	zr, err := gzip.NewReader(bytes.NewReader(packed.Bytes()[:packed.Len()/2]))
	if err != nil {
		t.Fatal(err)
	}
	if err := scan(zr, "f", 2, newSink); err == nil {
		t.Error("a truncated archive was read without an error")
	}
}
