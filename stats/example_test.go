package stats_test

import (
	"fmt"

	"github.com/evigate/evigate/stats"
)

func ExampleBinomial() {
	rate := stats.Binomial(1, 5)
	fmt.Printf("%.3f, from %.3f to %.3f\n", rate.Estimate, rate.Lower, rate.Upper)
	// Output: 0.200, from 0.005 to 0.716
}

// A task that passes 4 of 5 trials passes at least one of any three, but seldom all three.
func ExamplePassHatK() {
	fmt.Printf("pass@3 %.1f, pass^3 %.1f\n", stats.PassAtK(5, 4, 3), stats.PassHatK(5, 4, 3))
	// Output: pass@3 1.0, pass^3 0.4
}

// No violation in 100 independent tasks still allows a rate of 3%.
func ExampleZeroUpper() {
	fmt.Printf("%.3f\n", stats.ZeroUpper(100))
	// Output: 0.030
}
