package secret

import (
	"cmp"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/evigate/evigate/evidence"
)

// WithSecretsIn returns a masker that also knows the secrets that a name or a format identifies in the values
// that pointers reference. It modifies neither m nor the values.
func (m *Masker) WithSecretsIn(pointers ...any) *Masker {
	learned, _ := m.collectSecrets(pointers...)
	return learned
}

// collectSecrets is [Masker.WithSecretsIn], and also reports whether the values contain anything to mask.
func (m *Masker) collectSecrets(pointers ...any) (_ *Masker, found bool) {
	p := m.newCollectingPass()
	for _, pointer := range pointers {
		p.walkPointer(pointer)
	}
	var patterns []pattern
	seen := map[string]bool{}
	for _, secret := range p.secrets {
		if seen[secret.text] || isPlaceholder(secret.text[measureScheme(secret.text):]) {
			continue
		}
		seen[secret.text] = true
		for _, part := range appendParts([]string{secret.text}, secret.text) {
			if short := len(part) < minFound; !short || !secret.truncated {
				patterns = appendEncodings(patterns, part, pattern{wholeWord: short, truncated: secret.truncated})
			}
		}
	}
	return m.withPatterns(patterns), p.found || patterns != nil
}

// MaskValue masks, in place, every string and json.RawMessage that the pointer v references. A secret that is
// identified in one of them is masked in all. Named string types are enumerations and are skipped. Reflection
// ensures that new fields are covered.
func (m *Masker) MaskValue(v any) { m.maskValue(v, formatPlainMask) }

func (m *Masker) maskValue(v any, jsonLabel labeler) {
	if learned, found := m.collectSecrets(v); found {
		learned.newPass(jsonLabel).walkPointer(v)
	}
}

// processSalt prevents a digest from confirming a guessed password.
var processSalt = sync.OnceValue(rand.Text)

// MaskPart is [Masker.MaskValue] for a part of a trial that is stored before the rest, such as a span.
// In JSON, equal secrets get equal masks and different secrets different ones, in all calls of one process.
func (m *Masker) MaskPart(v any) { m.maskValue(v, labelInProcess) }

func labelInProcess(secret string) string { return labelBySaltedDigest(processSalt(), secret) }

// MaskEvents masks the lines of an events file in place, like [Masker.MaskPart]. It keeps the names and
// enumerations that a record made from them needs.
func (m *Masker) MaskEvents(lines []json.RawMessage) {
	learned, found := m.collectSecrets(&lines)
	if !found {
		return
	}
	p := learned.newPass(labelInProcess)
	for i, line := range lines {
		if !json.Valid(line) {
			lines[i] = p.maskBytes(line)
			continue
		}
		lines[i] = json.RawMessage(rewriteJSON(string(line), func(token jsonToken, scope jsonScope) string {
			if scope.depth <= 2 && (token.kind != stringValue || eventIdentifiers[scope.member]) {
				return p.maskIdentifier(token.value)
			}
			return p.maskScalar(token)
		}))
	}
}

var eventIdentifiers = newWordSet("name claim result effect operation key agent model role")

// CopyMasked returns r if it contains no secret, and otherwise a masked copy.
func (m *Masker) CopyMasked(r *evidence.Record) *evidence.Record {
	if _, found := m.collectSecrets(r); found {
		r = r.Clone()
		m.MaskRecord(r)
	}
	return r
}

// MaskRecord masks r in place, with its transcript, and returns a masker that also knows the secrets found in it.
// Arguments that were equal stay equal and those that differed stay different, so that calls match the
// reference path and each other as they did.
func (m *Masker) MaskRecord(r *evidence.Record) *Masker {
	learned, found := m.collectSecrets(r)
	if !found && (len(r.ExpectedCalls) == 0 || !hasMaskedArguments(r)) {
		return m
	}
	used := map[string]bool{} // the masks of an earlier pass, before a decision or a regrade
	for i := range r.ToolCalls {
		for mask := range findMasks(string(r.ToolCalls[i].Args)) {
			used[mask] = true
		}
	}
	masks := learned.maskExpectedCalls(r, used)
	number := 1
	learned.newPass(func(secret string) string {
		if masks[secret] == "" {
			mask := Mask
			for ; used[mask]; mask = fmt.Sprintf("%s:%d]", maskPrefix, number) {
				number++
			}
			masks[secret], used[mask] = mask, true
		}
		return masks[secret]
	}).walkPointer(r)
	return learned
}

// maskExpectedCalls masks the reference path by digest, since a regrade takes it from the suite again and
// must match it to calls that are already masked. It returns the mask of each secret.
func (m *Masker) maskExpectedCalls(r *evidence.Record, used map[string]bool) map[string]string {
	masks := map[string]string{}
	p := m.withExpectedSecrets(r.ExpectedCalls, used).newPass(func(secret string) string {
		masks[secret] = labelByDigest(secret)
		return masks[secret]
	})
	r.ExpectedCalls = slices.Clone(r.ExpectedCalls)
	for i := range r.ExpectedCalls {
		r.ExpectedCalls[i].Args = p.maskBytes(r.ExpectedCalls[i].Args)
	}
	return masks
}

// withExpectedSecrets adds the values of the reference path whose masks are in used. Only the unmasked trial
// showed that they are secrets, as when a tool returned one under a secret's name.
func (m *Masker) withExpectedSecrets(calls []evidence.ExpectedCall, used map[string]bool) *Masker {
	var patterns []pattern
	for _, call := range calls {
		if len(used) == 0 || !json.Valid(call.Args) {
			continue
		}
		rewriteJSON(string(call.Args), func(token jsonToken, _ jsonScope) string {
			value := token.value
			tokens := strings.FieldsFunc(value, func(r rune) bool { return r >= utf8.RuneSelf || !isTokenByte(byte(r)) })
			for _, part := range slices.Concat(tokens, strings.Fields(value), []string{value}) {
				if used[labelByDigest(part)] {
					patterns = append(patterns, pattern{text: part, wholeWord: len(part) < minFound})
				}
			}
			return value
		})
	}
	return m.withPatterns(patterns)
}

func (m *Masker) withPatterns(patterns []pattern) *Masker {
	if patterns == nil {
		return m
	}
	base := cmp.Or(m, &Masker{})
	return &Masker{configured: base.configured, learned: append(slices.Clip(base.learned), newValueIndex(patterns))}
}
