//go:build !linux

package bench

import (
	"math"
	"os"
)

func resetPeakMemory() {}

// getPeakMB returns NaN, because peak memory is measured only on Linux.
func getPeakMB(*os.ProcessState) float64 { return math.NaN() }
