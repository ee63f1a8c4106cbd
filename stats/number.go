package stats

import (
	"encoding/json"
	"math"
)

// Number is a measurement. NaN means unavailable and an infinity means unbounded; both encode as JSON null.
type Number float64

// IsFinite reports whether n is a finite number.
func (n Number) IsFinite() bool { return !math.IsNaN(float64(n)) && !math.IsInf(float64(n), 0) }

// MarshalJSON writes the number unrounded, or null.
func (n Number) MarshalJSON() ([]byte, error) {
	if !n.IsFinite() {
		return []byte("null"), nil
	}
	return json.Marshal(float64(n))
}

// UnmarshalJSON reads null as unavailable, never as zero.
func (n *Number) UnmarshalJSON(text []byte) error {
	*n = Number(math.NaN())
	return json.Unmarshal(text, (*float64)(n))
}
