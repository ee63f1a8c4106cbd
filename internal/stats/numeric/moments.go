package numeric

import (
	"math"

	"gonum.org/v1/gonum/mathext"
)

// Weighted is a value with its number of tasks, which may be fractional.
type Weighted struct{ Value, Weight float64 }

// Moments describes N values by their mean and their second and third central moments.
type Moments struct{ N, Mean, Second, Third float64 }

// ComputeMoments returns the moments of values.
func ComputeMoments(values []Weighted) Moments {
	var m Moments
	for _, v := range values {
		m.N += v.Weight
		m.Mean += v.Weight * v.Value
	}
	m.Mean /= m.N
	for _, v := range values {
		d := v.Value - m.Mean
		m.Second += v.Weight * d * d
		m.Third += v.Weight * d * d * d
	}
	m.Second /= m.N
	m.Third /= m.N
	return m
}

// ComputeLowerBound returns a lower bound on the mean with error probability tail. It is a three-moment
// approximation to Gaffke's bound: the Clopper–Pearson bound of the two-point distribution with the same mean,
// variance and skewness.
func (m Moments) ComputeLowerBound(tail float64) float64 {
	s := math.Sqrt(max(m.Second, 0))
	if s <= 1e-14*math.Abs(m.Mean) || s*s*s == 0 { // the values are equal up to rounding error
		return m.Mean
	}
	g := m.Third / (s * s * s)
	// The smaller of p and 1−p, in a form that does not cancel when the skew is large.
	root := math.Sqrt(g*g + 4)
	p := 2 / (root * (root + math.Abs(g)))
	q := 1 - p
	if g < 0 {
		p, q = q, p
	}
	return m.Mean + s*(ComputeBetaQuantile(tail, m.N*p, m.N*q)-p)/math.Sqrt(p*q)
}

// ComputeBetaQuantile inverts the beta distribution.
func ComputeBetaQuantile(prob, a, b float64) float64 {
	if !(a > 0 && b > 0) {
		return math.NaN()
	}
	if min(a, b) < 1e5 {
		return mathext.InvRegIncBeta(a, b, prob)
	}
	// The library's continued fraction does not converge here, and the Cornish–Fisher expansion is accurate to
	// 12 digits.
	n := a + b
	sd := math.Sqrt(a * b / (n * n * (n + 1)))
	skew := 2 * (b - a) * math.Sqrt(n+1) / ((n + 2) * math.Sqrt(a*b))
	kurtosis := 6 * ((a-b)*(a-b)*(n+1) - a*b*(n+2)) / (a * b * (n + 2) * (n + 3))
	z := mathext.NormalQuantile(prob)
	return a/n + sd*(z+skew*(z*z-1)/6+kurtosis*(z*z*z-3*z)/24-skew*skew*(2*z*z*z-5*z)/36)
}
