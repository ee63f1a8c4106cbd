// Package tracefile decodes files of OpenTelemetry data: OTLP in JSON or protobuf, and the exports of Jaeger and Tempo.
package tracefile

import (
	"strings"

	"github.com/evigate/evigate/internal/importer/source"
	"github.com/evigate/evigate/internal/jsonscan"
	"github.com/evigate/evigate/internal/otlp"
)

// Detect reports whether s contains OpenTelemetry data.
func Detect(s *source.File) bool {
	signature := s.Signature
	for key, kind := range signature.Keys {
		key = strings.TrimPrefix(strings.TrimPrefix(normalizeKey(key), "trace."), "result.")
		if kind == '[' && (key == "resourcespans" || key == "resourcelogs" || key == "resourcemetrics" ||
			key == "batches.scopespans" || key == "batches.instrumentationlibraryspans") {
			return true
		}
	}
	return signature.HasAll("data.traceID", "data.spans") || isBareJaeger(s) || isProtobuf(s)
}

// isBareJaeger reports whether s is a Jaeger trace, or an array of them, without the "data" envelope.
func isBareJaeger(s *source.File) bool {
	return s.Signature.HasAll("spans.spanID", "spans.operationName")
}

func isProtobuf(s *source.File) bool {
	return (s.Signature.Kind == 0 || s.Signature.Err != nil) && (hasRequestPrefix(s.Head) || hasFramePrefix(s.Head))
}

// Chunk is a part of a file that can be decoded independently.
type Chunk interface {
	Size() int
	ReadSpans(*otlp.Reader, *otlp.Batch) error
}

// Scan calls yield with each chunk of s.
func Scan(s *source.File, yield func(Chunk) error) error {
	r, err := s.OpenOnce()
	if err != nil {
		return err
	}
	defer r.Close()
	if len(s.Signature.Keys) == 0 {
		return scanProtobuf(r, yield)
	}
	sc := jsonscan.New(r)
	if isBareJaeger(s) {
		err = sc.ReadRows(func(p jsonscan.Value) error { return yield(jaegerChunk{p}) })
	} else {
		err = scanJSON(sc, yield)
	}
	if err != nil {
		return err
	}
	return sc.ExpectEOF()
}
