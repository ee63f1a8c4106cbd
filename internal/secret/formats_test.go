package secret

import "testing"

// appendFormatMatches skips short text, which is safe only if no complete key is that short.
func TestNoKeyFormatIsShorterThanMinKeyLength(t *testing.T) {
	for _, formats := range formatsByInitial {
		for _, format := range formats {
			if length := len(format.prefix) + max(format.minLength, format.minRun); length < minKeyLength {
				t.Errorf("a key with prefix %q can have %d bytes, expected at least %d", format.prefix, length, minKeyLength)
			}
		}
	}
}
