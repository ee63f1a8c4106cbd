package otlp

import (
	"bytes"
	"errors"
	"fmt"

	"github.com/go-faster/jx"
	"go.opentelemetry.io/collector/pdata/plog"
	"go.opentelemetry.io/collector/pdata/pmetric"
	"go.opentelemetry.io/collector/pdata/ptrace"
	"google.golang.org/protobuf/encoding/protowire"
)

// Signal is an OpenTelemetry signal type.
type Signal uint8

// The signals.
const (
	Traces Signal = iota
	Logs
	Metrics
)

// Limits on a decoded request. The body size bounds neither: two bytes of protobuf decode to a span of hundreds of
// bytes, and nested values recurse.
const (
	maxItems     = 1_000_000
	maxJSONDepth = 200
	// pdata's recursion limit is 100 messages: up to nine to reach an attribute, and three per nested map.
	maxProtoDepth = 30
)

// Errors for a request that exceeds the decoding limits.
var (
	ErrTooManyItems = errors.New("the request contains more than 1,000,000 spans, attributes and values; send smaller batches")
	errTooDeep      = errors.New("an attribute's lists and maps are nested more than 30 deep in protobuf, or 200 in JSON; send it as text")
)

// DecodeProtobuf adds one export request in binary protobuf to b.
func (r *Reader) DecodeProtobuf(signal Signal, data []byte, b *Batch) error {
	items := 0
	if err := checkProtobufLimits(data, [...]message{Traces: mTraces, Logs: mLogs, Metrics: mMetrics}[signal], 0, &items); err != nil {
		return err
	}
	return r.decodeRequest(signal, data, b, &ptrace.ProtoUnmarshaler{}, &plog.ProtoUnmarshaler{}, &pmetric.ProtoUnmarshaler{})
}

// DecodeJSON adds one export request in OTLP's JSON to b.
func (r *Reader) DecodeJSON(signal Signal, data []byte, b *Batch) error {
	// pdata ignores input after the first value, and does not limit nesting.
	if err := jx.DecodeBytes(data).Validate(); err != nil {
		return fmt.Errorf("not one JSON value: %w", err)
	}
	if bytes.Count(data, []byte("{")) > 2*maxItems {
		return ErrTooManyItems
	}
	if bytes.Count(data, []byte("[")) > maxJSONDepth && errors.Is(checkJSONDepth(jx.DecodeBytes(data), 0), errTooDeep) {
		return errTooDeep
	}
	return r.decodeRequest(signal, data, b, &ptrace.JSONUnmarshaler{}, &plog.JSONUnmarshaler{}, &pmetric.JSONUnmarshaler{})
}

func (r *Reader) decodeRequest(signal Signal, data []byte, b *Batch, traces ptrace.Unmarshaler, logs plog.Unmarshaler, metrics pmetric.Unmarshaler) error {
	switch signal {
	case Traces:
		return unmarshalAndRead(traces.UnmarshalTraces, r.ReadTraces, data, b)
	case Logs:
		return unmarshalAndRead(logs.UnmarshalLogs, r.ReadLogs, data, b)
	default:
		return unmarshalAndRead(metrics.UnmarshalMetrics, r.ReadMetrics, data, b)
	}
}

func unmarshalAndRead[T any](unmarshal func([]byte) (T, error), read func(T, *Batch), data []byte, b *Batch) error {
	v, err := unmarshal(data)
	if err != nil {
		// pdata's JSON errors quote the input, which may contain a prompt.
		cause, _, _ := bytes.Cut([]byte(err.Error()), []byte(", error found in"))
		return errors.New(sanitizeReason(string(cause)))
	}
	read(v, b)
	return nil
}

// message is a message type of opentelemetry-proto that checkProtobufLimits distinguishes.
type message uint8

const (
	mScalar message = iota
	mLeaf
	mTraces
	mResourceSpans
	mScopeSpans
	mSpan
	mLink
	mLogs
	mResourceLogs
	mScopeLogs
	mLog
	mMetrics
	mResourceMetrics
	mScopeMetrics
	mMetric
	mNumbers
	mHistogram
	mExponential
	mNumberPoint
	mHistogramPoint
	mExponentialPoint
	mExemplar
	mResource
	mScopeOrEvent
	mKeyValue
	mValue
	mValues
	mKeyValues
)

// childMessages maps each message's field numbers to their message types. Summary data points have the layout of number data
// points.
var childMessages = [...][16]message{
	mTraces: {1: mResourceSpans}, mResourceSpans: {1: mResource, 2: mScopeSpans}, mScopeSpans: {1: mScopeOrEvent, 2: mSpan},
	mSpan: {9: mKeyValue, 11: mScopeOrEvent, 13: mLink}, mLink: {4: mKeyValue},
	mLogs: {1: mResourceLogs}, mResourceLogs: {1: mResource, 2: mScopeLogs}, mScopeLogs: {1: mScopeOrEvent, 2: mLog},
	mLog:     {5: mValue, 6: mKeyValue},
	mMetrics: {1: mResourceMetrics}, mResourceMetrics: {1: mResource, 2: mScopeMetrics}, mScopeMetrics: {1: mScopeOrEvent, 2: mMetric},
	mMetric:  {5: mNumbers, 7: mNumbers, 9: mHistogram, 10: mExponential, 11: mNumbers, 12: mKeyValue},
	mNumbers: {1: mNumberPoint}, mHistogram: {1: mHistogramPoint}, mExponential: {1: mExponentialPoint},
	mNumberPoint: {5: mExemplar, 6: mLeaf, 7: mKeyValue}, mHistogramPoint: {8: mExemplar, 9: mKeyValue},
	mExponentialPoint: {1: mKeyValue, 11: mExemplar}, mExemplar: {7: mKeyValue},
	mResource: {1: mKeyValue, 3: mLeaf}, mScopeOrEvent: {3: mKeyValue},
	mKeyValue: {2: mValue}, mValue: {5: mValues, 6: mKeyValues}, mValues: {1: mValue}, mKeyValues: {1: mKeyValue},
}

// checkProtobufLimits scans data, a message of type m, and returns an error if it exceeds maxProtoDepth or maxItems.
func checkProtobufLimits(data []byte, m message, depth int, items *int) error {
	const oldScopeField = 1000 // the scopes' field number before OTLP 0.15
	if m == mValues || m == mKeyValues {
		depth++
		if depth > maxProtoDepth {
			return errTooDeep
		}
	}
	for len(data) > 0 {
		number, kind, n := protowire.ConsumeField(data)
		if n < 0 {
			return fmt.Errorf("invalid or truncated protobuf: %w", protowire.ParseError(n))
		}
		field := data[:n]
		data = data[n:]
		if number == oldScopeField {
			number = 2
		}
		if kind != protowire.BytesType || number >= 16 || childMessages[m][number] == mScalar {
			continue
		}
		if m != mKeyValue { // an attribute and its value are one item
			*items++
			if *items > maxItems {
				return ErrTooManyItems
			}
		}
		_, _, tag := protowire.ConsumeTag(field)
		inner, _ := protowire.ConsumeBytes(field[tag:])
		if err := checkProtobufLimits(inner, childMessages[m][number], depth, items); err != nil {
			return err
		}
	}
	return nil
}

// checkJSONDepth returns errTooDeep if valid JSON exceeds maxJSONDepth. Arrays and maps both store their items in "values".
func checkJSONDepth(d *jx.Decoder, depth int) error {
	switch next := d.Next(); {
	case depth > maxJSONDepth:
		return errTooDeep
	case next == jx.Array:
		return d.Arr(func(d *jx.Decoder) error { return checkJSONDepth(d, depth) })
	case next == jx.Object:
		return d.ObjBytes(func(d *jx.Decoder, key []byte) error {
			if string(key) == "values" {
				return checkJSONDepth(d, depth+1)
			}
			return checkJSONDepth(d, depth)
		})
	}
	return d.Skip()
}
