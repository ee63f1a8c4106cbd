// Package numeric contains the numerical primitives that the statistics packages share.
package numeric

import "math/rand/v2"

// Tail is the error probability of each bound of a two-sided 95% interval.
const Tail = 0.025

// Z95 is the normal quantile at 97.5%.
const Z95 = 1.959963984540054

// NewSeededRandom returns a generator with a fixed seed, so that results are reproducible.
func NewSeededRandom() *rand.Rand { return rand.New(rand.NewPCG(0x65766967617465, 1)) }

// ComputeDotProduct returns the dot product of a and b[:len(a)].
func ComputeDotProduct(a, b []float64) float64 {
	b = b[:len(a)]
	var even, odd float64
	for i := 1; i < len(a); i += 2 {
		even += a[i-1] * b[i-1]
		odd += a[i] * b[i]
	}
	if len(a)%2 == 1 {
		even += a[len(a)-1] * b[len(a)-1]
	}
	return even + odd
}

// Clamp limits v to the range low..high.
func Clamp(v, low, high float64) float64 { return min(max(v, low), high) }
