package stats

// ComputeMeanWithTail lets the reference vectors test confidence levels other than 95%.
func ComputeMeanWithTail(scores []Score, low, high, tail float64) Interval {
	return computeBoundedMean(convertScores(scores), low, high, tail)
}
