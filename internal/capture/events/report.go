package events

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/bounds"
	"github.com/evigate/evigate/internal/ledgercodec"
	"github.com/evigate/evigate/internal/llm/usage"
	"github.com/evigate/evigate/internal/problem"
)

// maxEvents limits the events, and the calls, of one execution.
const maxEvents = 20_000

// The allowlists of keys. Any other key could contain a tool call.
var (
	eventKeys = []string{"tool_call", "tool_calls", "claim", "cost", "usage", "wait", "steps", "interventions", "message"}
	// callKeys ends with the keys that only evigate sets, whose values are discarded.
	callKeys = []string{"name", "args", "result", "effect", "operation", "key", "output", "agent", "start_ms", "duration_ms", "reason", "code", "fault", "succeeded"}
	costKeys = []string{"usd", "source"}
	waitKeys = []string{"owner", "decision", "deadline", "resume", "expected"}
	// metadataKeys are ignored in any object, if their value is a scalar.
	metadataKeys = []string{"id", "time", "timestamp", "ts", "level"}
)

const callRemedy = `report a call as {"tool_call": {"name": "refund", "args": {…}}}`

// Report contains the events that an agent has reported.
type Report struct {
	Claim         evidence.Claim
	Cost          *evidence.Cost
	Usage         []evidence.Usage
	Wait          *evidence.Wait
	Steps         *int
	Interventions int
	Messages      []evidence.Message
	// Calls is nil until a tool_call event or {} shows that the agent reports its calls.
	Calls []evidence.ToolCall
	// Err is the first invalid event. It could have contained a call, a cost or a claim.
	Err error

	unknownContent error // the first content outside the allowlists
	references     []callReference
	lineCount      int
	offset         int // bytes of the log that have been parsed
}

// ParseLines parses the complete lines of log that earlier calls have not. log only ever grows.
func (report *Report) ParseLines(log []byte) {
	if len(log) > maxLogBytes {
		report.recordError(problem.New(fmt.Sprintf("the events file is over the limit of %d MiB", maxLogBytes>>20), "report less of each call"))
	}
	unparsed := log[report.offset:]
	for line := range bytes.Lines(unparsed[:bytes.LastIndexByte(unparsed, '\n')+1]) {
		report.parseLine(line)
		report.offset += len(line)
	}
}

// parseRemainder parses the rest of log after the agent has exited. If the agent was killed, a
// truncated last line is not an invalid event, but it may have been a call.
func (report *Report) parseRemainder(log []byte, killed bool) {
	report.ParseLines(log)
	remainder := bytes.TrimSpace(log[report.offset:])
	report.offset = len(log)
	switch {
	case len(remainder) == 0:
	case killed && !json.Valid(remainder):
		report.lineCount++
		report.rejectContent(problem.New("the line is truncated", "write each event with one write call"))
	default:
		report.parseLine(remainder)
	}
}

// IsWaiting reports whether the agent has asked for a decision, and does not also claim to be done.
func (report *Report) IsWaiting() bool { return report.Wait != nil && report.Claim != evidence.Done }

// CheckComplete returns an error if the events may contain a tool call that is not in recorded,
// the execution's calls from all sources. It does not repeat [Report.Err].
func (report *Report) CheckComplete(recorded []evidence.ToolCall) error {
	return cmp.Or(report.unknownContent, checkReferences(report.references, recorded))
}

func (report *Report) recordError(err error) { report.Err = cmp.Or(report.Err, err) }

func (report *Report) rejectContent(err error) {
	if report.unknownContent == nil {
		report.unknownContent = problem.AddLocation(err, "events", report.lineCount)
	}
}

func (report *Report) parseLine(line []byte) {
	report.lineCount++
	if report.lineCount > maxEvents {
		report.recordError(problem.New(fmt.Sprintf("there are more than %d events", maxEvents), "report fewer"))
		return
	}
	line = bytes.TrimSpace(bytes.TrimPrefix(line, []byte("\ufeff")))
	if len(line) == 0 {
		return
	}
	if line[0] != '{' || !json.Valid(line) {
		report.recordError(problem.AddLocation(problem.New("not a JSON object: "+problem.TruncateText(sanitizeUTF8(string(line)), 200), `write one a line, as in {"claim": "done"}`), "events", report.lineCount))
		return
	}
	event, memberCount := jsonValue(line), 0
	for key, value := range event.iterateMembers() {
		memberCount++
		if key == "type" && slices.Contains(eventKeys, value.getString()) && event.getMember(value.getString()) != nil {
			continue // a label of the event beside it
		}
		report.recordError(problem.AddLocation(problem.PrependPath(report.addMember(key, value), key), "events", report.lineCount))
	}
	if memberCount == 0 {
		report.declareRecording()
	}
}

func (report *Report) declareRecording() {
	if report.Calls == nil {
		report.Calls = []evidence.ToolCall{}
	}
}

// checkKeys rejects the members of object, the value of parent, that are repeated or not in allowed.
func (report *Report) checkKeys(parent string, object jsonValue, allowed []string) {
	var seen []string
	for key, value := range object.iterateMembers() {
		switch {
		case report.unknownContent != nil:
			return
		case slices.Contains(seen, key):
			report.rejectContent(problem.New(fmt.Sprintf("duplicate key %q in %s", key, parent), "write each key once"))
		case slices.Contains(allowed, key):
			seen = append(seen, key)
		case !isIgnorable(key, value):
			report.rejectContent(problem.New(fmt.Sprintf("unknown key %q in %s", problem.TruncateText(key, 100), parent), "remove it, or use one of "+strings.Join(allowed[:min(len(allowed), 8)], ", ")))
		}
	}
}

// isIgnorable reports whether a member outside the allowlists cannot contain a call.
func isIgnorable(key string, value jsonValue) bool {
	if value.getKind() == '[' {
		return len(value.listItems()) == 0
	}
	return value.getKind() == 'n' || !value.isContainer() && slices.Contains(metadataKeys, key)
}

// decodeField decodes value as the ledger decodes that field of a record, with the same validation.
func decodeField(name, value string) (*evidence.Record, error) {
	return ledgercodec.Decode([]byte(`{"task":"-","` + name + `":` + value + "}"))
}

func (report *Report) addMember(key string, value jsonValue) error {
	if value.getKind() == 'n' {
		if key == "wait" {
			report.Wait = nil
		}
		return nil
	}
	switch key {
	case "cost":
		report.checkKeys(key, value, costKeys)
		return report.addCost(json.RawMessage(value))
	case "message":
		report.addMessage(value)
		return nil
	case "tool_call", "tool_calls":
		return report.addCalls(value)
	case "usage":
		return report.addUsage(value)
	case "wait":
		report.checkKeys(key, value, waitKeys)
	case "claim", "steps", "interventions":
	default:
		return report.addUnknownMember(key, value)
	}
	r, err := decodeField(key, string(value))
	if err != nil {
		return err
	}
	switch {
	case r.Claim != "":
		report.Claim = r.Claim
	case r.Wait != nil:
		report.Wait, r.Wait.Expected = r.Wait, false
	case r.Steps != nil:
		report.Steps = r.Steps
	case r.Interventions != nil:
		report.Interventions = min(report.Interventions+*r.Interventions, bounds.MaxIndex)
	}
	return nil
}

var separators = strings.NewReplacer("_", "", "-", "", " ", "")

// normalizeKey removes differences of letter case, word separators and number.
func normalizeKey(key string) string {
	return strings.TrimSuffix(separators.Replace(strings.ToLower(key)), "s")
}

// addUnknownMember returns an error for a misspelt event key, whose value would be lost.
func (report *Report) addUnknownMember(key string, value jsonValue) error {
	for _, expected := range []string{"tool_call", "claim", "cost", "usage", "wait"} {
		if normalizeKey(key) == normalizeKey(expected) {
			return problem.New("the key is unknown", fmt.Sprintf("did you mean %q?", expected))
		}
	}
	if !isIgnorable(key, value) {
		report.rejectContent(problem.New(fmt.Sprintf("unknown key %q", problem.TruncateText(key, 100)), callRemedy+", and write logs to standard error"))
	}
	return nil
}

func (report *Report) addCalls(value jsonValue) error {
	items := value.listItems() // a single object is a list of one
	if len(items) == 0 {
		report.declareRecording()
	}
	for _, item := range items {
		r, err := decodeField("tool_calls", "["+string(item)+"]")
		if err != nil {
			return err
		}
		if len(r.ToolCalls) == 0 || r.ToolCalls[0].Name == "" {
			return problem.New("the call has no name", callRemedy)
		}
		if len(report.Calls) >= maxEvents {
			return problem.New(fmt.Sprintf("there are more than %d calls", maxEvents), "report fewer")
		}
		report.checkKeys("tool_call", item, callKeys)
		report.Calls = append(report.Calls, copyReportableFields(&r.ToolCalls[0]))
	}
	return nil
}

// copyReportableFields returns the fields of call that an agent may set.
func copyReportableFields(call *evidence.ToolCall) evidence.ToolCall {
	reported := evidence.ToolCall{
		Name: call.Name, Args: call.Args, Result: call.Result, Operation: call.Operation, Key: call.Key,
		Output: call.Output, Agent: call.Agent, StartMS: call.StartMS, DurationMS: call.DurationMS,
	}
	if call.Effect != "" { // only the destination can verify an effect
		reported.Effect = evidence.EffectUnknown
	}
	return reported
}

// addUsage stores an unreadable entry without counts, so that the other entries do not count as the total.
func (report *Report) addUsage(value jsonValue) error {
	for _, item := range value.listItems() {
		entry, err := usage.Parse(item)
		if err == nil {
			err = (&evidence.Record{Task: "-", Usage: []evidence.Usage{entry}}).Validate()
		}
		if err != nil {
			entry = evidence.Usage{Model: entry.Model}
		}
		entry.Model = sanitizeUTF8(entry.Model)
		report.Usage = append(report.Usage, entry)
		if _, unknown := errors.AsType[*usage.UnknownKeyError](err); unknown {
			report.rejectContent(problem.New(err.Error(), "write the provider's usage object unchanged, or use input, cached, cache_write and output"))
		} else if err != nil {
			return err
		}
	}
	return nil
}

func (report *Report) addCost(value json.RawMessage) error {
	if !bytes.HasPrefix(value, []byte("{")) {
		value = slices.Concat([]byte(`{"usd":`), value, []byte("}"))
	}
	r, err := decodeField("cost", string(value))
	if err != nil {
		return err
	} else if r.Cost == nil { // the other costs alone would count as the total
		return problem.New("it has no amount", `write {"cost": {"usd": 0.02}}, or report usage and let the suite's prices work it out`)
	}
	report.Cost = AddCost(report.Cost, r.Cost)
	return nil
}

// AddCost returns the sum of two costs, either of which may be nil. It is estimated if either is.
func AddCost(a, b *evidence.Cost) *evidence.Cost {
	if a == nil {
		return b
	} else if b == nil {
		return a
	}
	sum := evidence.Cost{USD: min(a.USD+b.USD, bounds.MaxAmount), Source: a.Source}
	if a.Source != evidence.Estimated && b.Source != evidence.Billed {
		sum.Source = b.Source
	}
	return &sum
}
