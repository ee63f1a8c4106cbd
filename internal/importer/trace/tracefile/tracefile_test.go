package tracefile

import "testing"

func TestParseIDAcceptsHexAndBase64(t *testing.T) {
	for text, isValid := range map[string]bool{
		"00000000000001ff": true, "1FF": true, "0x1ff": true, "AAAAAAAAAf8=": true,
		"not hex": false, "0100000000000001ff": false, "Af8=": false,
	} {
		var id [8]byte
		if err := ParseID(id[:], text); (err == nil) != isValid || isValid && id != [8]byte{6: 1, 7: 0xff} {
			t.Errorf("%q: got %x, error %v", text, id, err)
		}
	}
}
