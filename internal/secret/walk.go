package secret

import (
	"encoding/json"
	"maps"
	"reflect"
	"strings"
	"sync"

	"github.com/evigate/evigate/evidence"
)

// fieldMode is how a struct field is masked.
type fieldMode int

const (
	// textField is free text, and the mode of every field that getFieldMode does not list.
	textField fieldMode = iota
	// identifierField groups or joins records. See [pass.maskIdentifier].
	identifierField
	// fixedField is never changed: policies, the suite or the file system refer to it.
	fixedField
)

func getFieldMode(owner reflect.Type, name string) fieldMode {
	switch name {
	case "Run", "Variant", "Task", "Transcript", "Subject", "SuitePath", "TraceID", "StartedAt", "Baseline", "Passed", "Compare", "Policy":
		return fixedField
	case "Name":
		if owner == reflect.TypeFor[evidence.Check]() || owner == reflect.TypeFor[evidence.Rule]() {
			return identifierField // an imported one can quote its assertion
		}
		return fixedField
	case "Tags", "Facts", "Key", "Operation", "Grader", "Graders", "Judge", "ReadBy", "Pin", "Source", "Model", "Models", "Version", "Fingerprint", "Agent",
		"Service", "Conversation", "CallID", "Peer", "Label", "Op", "Digest", "Deadline", "Resume", "At", "Cause", "SuiteHash", "TasksHash":
		return identifierField
	}
	return textField
}

// walker masks the text in a value of one type. Free text gets [Mask], and JSON the masks of p.jsonLabel.
type walker func(p *pass, v reflect.Value, mode fieldMode)

var walkersByType sync.Map // reflect.Type to walker

// walkPointer masks everything that pointer references.
func (p *pass) walkPointer(pointer any) {
	v := reflect.ValueOf(pointer)
	if !v.IsValid() {
		return
	}
	cached, ok := walkersByType.Load(v.Type())
	if !ok {
		cached, _ = walkersByType.LoadOrStore(v.Type(), buildWalker(v.Type(), map[reflect.Type]walker{}))
	}
	if walk := cached.(walker); walk != nil {
		walk(p, v, textField)
	}
}

// buildWalker returns nil for a type without text, such as a number or an enumeration. structWalkers ends the
// recursion of a recursive type.
func buildWalker(t reflect.Type, structWalkers map[reflect.Type]walker) walker {
	switch {
	case t == reflect.TypeFor[string]():
		return (*pass).walkString
	case t == reflect.TypeFor[json.RawMessage]():
		return (*pass).walkJSON
	case t == reflect.TypeFor[map[string]string]():
		return (*pass).walkMap
	case t == reflect.TypeFor[evidence.Field]():
		return (*pass).walkExtraField
	case t.Kind() == reflect.Struct:
		return buildStructWalker(t, structWalkers)
	case t.Kind() != reflect.Pointer && t.Kind() != reflect.Slice:
		return nil
	}
	walkElement := buildWalker(t.Elem(), structWalkers)
	if walkElement == nil {
		return nil
	}
	return func(p *pass, v reflect.Value, mode fieldMode) {
		if v.Kind() == reflect.Slice {
			for i := range v.Len() {
				walkElement(p, v.Index(i), mode)
			}
		} else if !v.IsNil() {
			walkElement(p, v.Elem(), mode)
		}
	}
}

func buildStructWalker(t reflect.Type, structWalkers map[reflect.Type]walker) walker {
	if walk := structWalkers[t]; walk != nil {
		return walk
	}
	type fieldWalker struct {
		index int
		mode  fieldMode
		walk  walker
	}
	var fields []fieldWalker
	structWalkers[t] = func(p *pass, v reflect.Value, _ fieldMode) {
		for _, field := range fields {
			field.walk(p, v.Field(field.index), field.mode)
		}
	}
	for field := range t.Fields() {
		if mode := getFieldMode(t, field.Name); mode != fixedField && field.IsExported() {
			if walk := buildWalker(field.Type, structWalkers); walk != nil {
				fields = append(fields, fieldWalker{field.Index[0], mode, walk})
			}
		}
	}
	return structWalkers[t]
}

func (p *pass) walkString(v reflect.Value, mode fieldMode) {
	if text := v.String(); len(text) >= MinSecretLength && v.CanSet() {
		if masked := p.maskField(text, mode); masked != text {
			v.SetString(masked)
		}
	}
}

func (p *pass) walkJSON(v reflect.Value, _ fieldMode) {
	if v.Len() > 0 && v.CanSet() {
		p.label = p.jsonLabel
		if masked := p.maskBytes(v.Bytes()); !p.isCollecting {
			v.SetBytes(masked)
		}
	}
}

// walkExtraField masks a record's unknown member by its content, and then by its own name.
func (p *pass) walkExtraField(v reflect.Value, _ fieldMode) {
	if !v.CanAddr() {
		return
	}
	field := v.Addr().Interface().(*evidence.Field)
	p.label = p.jsonLabel
	masked := p.maskBytes(field.Value)
	if class := classifyMember(field.Name); class != ordinaryName && json.Valid(masked) {
		masked = []byte(rewriteJSON(string(masked), func(token jsonToken, _ jsonScope) string {
			if token.kind == memberName {
				return token.value
			}
			token.class = class
			return p.maskScalar(token)
		}))
	}
	if !p.isCollecting {
		field.Value = masked
	}
}

func (p *pass) maskField(text string, mode fieldMode) string {
	if mode == identifierField {
		return p.maskIdentifier(text)
	}
	p.label = formatPlainMask
	return p.maskText(text)
}

// walkMap replaces the map with a masked copy, because it may be shared.
func (p *pass) walkMap(v reflect.Value, mode fieldMode) {
	if v.Len() == 0 || !v.CanSet() {
		return
	}
	values := v.Interface().(map[string]string)
	var masked map[string]string
	for key, value := range values {
		maskedKey, maskedValue := p.maskIdentifier(key), value
		switch {
		case key == "task" || key == "variant": // of a span's facts, as are the input and the wait
		case key == "input" || strings.HasPrefix(key, "wait."):
			maskedValue = p.maskField(value, textField)
		case isGenerated(value) && classifyMember(key).isSecret(value):
			p.found, maskedValue = true, labelByDigest(value)
			if p.isCollecting {
				p.secrets = append(p.secrets, foundSecret{text: value})
			}
		default:
			maskedValue = p.maskField(value, mode)
		}
		if !p.isCollecting && (maskedKey != key || maskedValue != value) {
			if masked == nil {
				masked = maps.Clone(values)
				v.Set(reflect.ValueOf(masked))
			}
			delete(masked, key)
			masked[maskedKey] = maskedValue
		}
	}
}
