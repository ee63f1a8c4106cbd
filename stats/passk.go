package stats

import (
	"math"

	"gonum.org/v1/gonum/mathext"
)

// PassHatK returns pass^k for a task with c passes in n trials: the probability that k trials, drawn without
// replacement, all pass. It is NaN if n < k.
func PassHatK(n, c, k int) float64 {
	if k < 1 || n < k || c < 0 || c > n {
		return math.NaN()
	}
	if c < k {
		return 0
	}
	if k == 1 {
		return float64(c) / float64(n)
	}
	// C(c,k)/C(n,k) is symmetric in k and n−c, so the shorter product is used.
	terms, offset := min(k, n-c), max(k, n-c)
	p := 1.0
	for i := 0; i < terms && p > 1e-300; i++ {
		p = p * float64(n-offset-i) / float64(n-i)
	}
	return p
}

// PassAtK returns pass@k for a task with c passes in n trials: the probability that at least one of k trials
// passes. It is NaN if n < k.
func PassAtK(n, c, k int) float64 {
	if k == 1 {
		return PassHatK(n, c, 1)
	}
	none := PassHatK(n, n-c, k)
	if none > 0 {
		return min(1-none, math.Nextafter(1, 0)) // rounding must not make it certain
	}
	return 1 - none
}

// PassAtLeast returns the probability that at least m of k trials pass, drawn without replacement from a task
// with c passes in n trials. It is 0 or 1 if n = k, and NaN if n < k.
func PassAtLeast(n, c, k, m int) float64 {
	switch {
	case m == k:
		return PassHatK(n, c, k)
	case m == 1:
		return PassAtK(n, c, k)
	case k < 1 || n < k || c < 0 || c > n:
		return math.NaN()
	case m <= k-(n-c):
		return 1
	}
	p := 0.0
	for passes := m; passes <= min(k, c); passes++ {
		p += math.Exp(computeLogBinomial(c, passes) + computeLogBinomial(n-c, k-passes) - computeLogBinomial(n, k))
	}
	return min(p, 1)
}

func computeLogBinomial(n, k int) float64 {
	return -math.Log(float64(n+1)) - mathext.Lbeta(float64(n-k+1), float64(k+1))
}
