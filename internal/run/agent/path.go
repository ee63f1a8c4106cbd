package agent

import (
	"bytes"
	"encoding/json"
	"strconv"
	"strings"
)

// jsonPath selects a nested JSON value by keys and array indexes. A nil path finds nothing.
type jsonPath []string

// parseJSONPath parses choices[0].message.content, with or without a leading $ or dot. An index may
// also appear between dots, and -1 is the last item.
func parseJSONPath(source string) jsonPath {
	if source == "" {
		return nil
	}
	return append(jsonPath{}, strings.FieldsFunc(strings.TrimPrefix(source, "$"), func(r rune) bool { return strings.ContainsRune(`.[]"'`, r) })...)
}

func (p jsonPath) String() string { return strings.Join(p, ".") }

// findValue returns nil if the value is absent or null.
func (p jsonPath) findValue(value json.RawMessage) json.RawMessage {
	if p == nil || !json.Valid(value) {
		return nil
	}
	for _, step := range p {
		var object map[string]json.RawMessage
		var list []json.RawMessage
		if json.Unmarshal(value, &object) == nil {
			value = object[step]
			continue
		}
		i, err := strconv.Atoi(step)
		if err != nil || json.Unmarshal(value, &list) != nil || i >= len(list) || i < -len(list) {
			return nil
		}
		value = list[(i+len(list))%len(list)]
	}
	if bytes.Equal(value, []byte("null")) {
		return nil
	}
	return value
}
