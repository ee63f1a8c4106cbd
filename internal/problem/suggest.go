package problem

import (
	"fmt"
	"strings"

	"github.com/agnivade/levenshtein"
)

// FindNearestName returns the entry of known with the smallest edit distance to name, or "" if none is close.
func FindNearestName(name string, known []string) string {
	name = strings.ToLower(TruncateText(name, 100))
	best, bestDistance := "", max(2, len(name)/3)+1
	for _, k := range known {
		if d := levenshtein.ComputeDistance(name, strings.ToLower(k)); d < bestDistance && d < max(len(k), 2) {
			best, bestDistance = k, d
		}
	}
	return best
}

// SuggestName returns the remedy for an unknown name: the nearest entry of known, or else all of them.
func SuggestName(name string, known []string) string {
	if nearest := FindNearestName(name, known); nearest != "" {
		return fmt.Sprintf("did you mean %q?", nearest)
	}
	return "use one of " + TruncateText(strings.Join(known, ", "), 400)
}
