package secret

import (
	"bytes"
	"encoding/json"
	"iter"
	"slices"
	"strings"

	"github.com/go-faster/jx"

	"github.com/evigate/evigate/evidence"
)

// findMasks yields each mask in text.
func findMasks(text string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for rest := text; ; rest = rest[len(maskPrefix):] {
			i := strings.Index(rest, maskPrefix)
			if i < 0 {
				return
			}
			rest = rest[i:]
			if length := measureMask(rest); length > 0 && !yield(rest[:length]) {
				return
			}
		}
	}
}

// ContainsMask reports whether a secret was masked in text.
func ContainsMask(text string) bool {
	for range findMasks(text) {
		return true
	}
	return false
}

func containsMaskPrefix(data []byte) bool { return bytes.Contains(data, []byte(maskPrefix)) }

func hasMaskedArguments(r *evidence.Record) bool {
	return slices.ContainsFunc(r.ToolCalls, func(c evidence.ToolCall) bool { return containsMaskPrefix(c.Args) })
}

// OmitMasked returns r as expressions must see a stored record: every value with a mask is marked as not
// recorded, so that no rule is decided by a mask. It returns r itself if r has no mask, and otherwise a copy.
func OmitMasked(r *evidence.Record) *evidence.Record {
	maskedReply := r.Reply != nil && ContainsMask(*r.Reply)
	if !maskedReply && !containsMaskPrefix(r.Input) &&
		!slices.ContainsFunc(r.ToolCalls, func(c evidence.ToolCall) bool { return containsMaskPrefix(c.Args) || ContainsMask(c.Output) }) &&
		!slices.ContainsFunc(r.Extra, func(f evidence.Field) bool { return containsMaskPrefix(f.Value) }) {
		return r
	}
	view := *r
	if maskedReply {
		view.Reply = nil
	}
	view.Input, view.ToolCalls, view.Extra = omitMaskedJSON(r.Input), slices.Clone(r.ToolCalls), slices.Clone(r.Extra)
	for i := range view.ToolCalls {
		call := &view.ToolCalls[i]
		call.Args = omitMaskedJSON(call.Args)
		if ContainsMask(call.Output) {
			call.Output += ellipsis
		}
	}
	for i := range view.Extra {
		view.Extra[i].Value = omitMaskedJSON(view.Extra[i].Value)
	}
	return &view
}

// WithMasksOmitted runs grade, which may change r's verdicts, while r is as [OmitMasked] returns it.
func WithMasksOmitted(r *evidence.Record, grade func()) {
	stored := *r
	view := OmitMasked(r)
	if view == r {
		grade()
		return
	}
	*r = *view
	grade()
	r.Reply, r.Input, r.Extra = stored.Reply, stored.Input, stored.Extra
	for i, call := range stored.ToolCalls {
		r.ToolCalls[i].Args, r.ToolCalls[i].Output = call.Args, call.Output
	}
}

// MatchesMasked reports whether masking could have turned original into masked.
func MatchesMasked(masked, original string) bool {
	anchored := true
	for mask := range findMasks(masked) {
		literal, rest, _ := strings.Cut(masked, mask)
		i := strings.Index(original, literal)
		if i < 0 || anchored && i > 0 {
			return false
		}
		masked, original, anchored = rest, original[i+len(literal):], false
	}
	return original == masked || !anchored && strings.HasSuffix(original, masked)
}

// RemoveLabels replaces each mask in text with [Mask].
func RemoveLabels(text string) string {
	var out strings.Builder
	for mask := range findMasks(text) {
		literal, rest, _ := strings.Cut(text, mask)
		out.WriteString(literal + Mask)
		text = rest
	}
	return out.String() + text
}

// omitMaskedJSON prefixes each masked string with the marker of [evidence.Omitted], so that different
// values stay different. If a member name is masked, the whole value is omitted.
func omitMaskedJSON(data json.RawMessage) json.RawMessage {
	if !containsMaskPrefix(data) || !jx.Valid(data) {
		return data
	}
	maskedName := false
	omitted := rewriteJSON(string(data), func(token jsonToken, _ jsonScope) string {
		if !ContainsMask(token.value) {
			return token.value
		}
		maskedName = maskedName || token.kind == memberName
		return omittedPrefix + token.value
	})
	if maskedName {
		encoded, _ := json.Marshal(omittedPrefix + string(data)) // a string always encodes
		return encoded
	}
	return json.RawMessage(omitted)
}

// MaskSnapshot masks JSON that a later process compares with unmasked data, after [RestoreSnapshot].
// Inside an array, such as the rows of a table, a string that contains a secret is replaced entirely, by its digest.
func (m *Masker) MaskSnapshot(data []byte) []byte {
	message := json.RawMessage(data)
	learned, found := m.collectSecrets(&message)
	if !found || !jx.Valid(data) {
		return data
	}
	p := learned.newPass(labelByDigest)
	return []byte(rewriteJSON(string(data), func(token jsonToken, scope jsonScope) string {
		if masked := p.maskScalar(token); masked == token.value || !scope.inArray {
			return masked
		}
		return labelByDigest(token.getTaggedValue())
	}))
}

// RestoreSnapshot replaces each mask of a [Masker.MaskSnapshot] with the scalar of current, also JSON, that it stands for.
// A mask that remains stands for a value that current does not contain.
func RestoreSnapshot(snapshot, current []byte) []byte {
	if !containsMaskPrefix(snapshot) || !jx.Valid(current) {
		return snapshot
	}
	originals := map[string][]byte{}
	for mask := range findMasks(string(snapshot)) {
		originals[mask] = nil
	}
	rewriteJSON(string(current), func(token jsonToken, _ jsonScope) string {
		mask := labelByDigest(token.getTaggedValue())
		if _, needed := originals[mask]; needed && token.kind == numberValue {
			originals[mask] = []byte(token.value)
		} else if needed {
			originals[mask], _ = json.Marshal(token.value) // a string always encodes
		}
		return token.value
	})
	var restored []byte
	for rest := string(snapshot); ; {
		i := strings.Index(rest, `"`+maskPrefix)
		if i < 0 {
			return append(restored, rest...)
		}
		end := i + 1 + measureMask(rest[i+1:])
		if original := originals[rest[i+1:end]]; original != nil && strings.HasPrefix(rest[end:], `"`) && !strings.HasSuffix(rest[:i], `\`) {
			restored, rest = append(append(restored, rest[:i]...), original...), rest[end+1:]
		} else {
			restored, rest = append(restored, rest[:i+1]...), rest[i+1:]
		}
	}
}
