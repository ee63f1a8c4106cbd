// Package bounds defines the upper limits on the numbers in a record.
package bounds

import (
	"fmt"

	"github.com/evigate/evigate/internal/problem"
)

const (
	// MaxCount is the largest count, such as tokens or steps. Sums of counts stay exact.
	MaxCount = 1 << 40
	// MaxIndex is the largest trial, attempt, revision and planned trial count.
	MaxIndex = 1<<31 - 1
	// MaxAmount is the largest cost, duration and weight. Sums and their cubes stay finite.
	MaxAmount = 1e15
)

// CheckFormat returns an error if format exceeds maxFormat, the newest that this version reads.
func CheckFormat(format, maxFormat int) error {
	if format > maxFormat {
		return problem.New(fmt.Sprintf("format %d is newer than this evigate reads (%d)", format, maxFormat), "upgrade evigate")
	}
	return nil
}
