package llm

import (
	"encoding/json"
	"fmt"
	"strings"

	"github.com/evigate/evigate/internal/problem"
	"github.com/evigate/evigate/internal/secret"
)

// AppendInstructions returns the system prompt base, followed by the suite's instructions if there are any.
func AppendInstructions(base, instructions string) string {
	return strings.TrimSpace(base + "\n\n" + strings.TrimSpace(instructions))
}

// ParseObject parses a reply that is exactly one JSON object with no duplicate key, and lowercases its keys. It
// accepts what servers without structured output add: a code fence around the object, and a <think> block before it.
func ParseObject(reply string) (object string, fields map[string]any, err error) {
	object = strings.TrimSpace(reply)
	if strings.HasPrefix(object, "<think>") {
		_, object, _ = strings.Cut(object, "</think>")
		object = strings.TrimSpace(object)
	}
	if inner, fenced := strings.CutPrefix(object, "```"); fenced {
		object = strings.TrimSpace(strings.TrimSuffix(strings.TrimPrefix(inner, "json"), "```"))
	}
	errInvalid := fmt.Errorf("the reply is not a single JSON object: %s", reply)
	decoder := json.NewDecoder(strings.NewReader(object))
	if first, _ := decoder.Token(); first != json.Delim('{') || !json.Valid([]byte(object)) {
		return "", nil, errInvalid
	}
	fields = map[string]any{}
	for decoder.More() {
		token, _ := decoder.Token() // object is valid JSON
		key := strings.ToLower(fmt.Sprint(token))
		var value any
		if _, isDuplicate := fields[key]; isDuplicate || decoder.Decode(&value) != nil {
			return "", nil, errInvalid
		}
		fields[key] = value
	}
	return object, fields, nil
}

// SanitizeText converts a model's text to one line for storage. It masks before it truncates, so that no partial
// secret remains.
func SanitizeText(masker *secret.Masker, text string) string {
	const maxLength = 1000
	return problem.TruncateText(strings.Join(strings.Fields(masker.MaskString(text)), " "), maxLength)
}
