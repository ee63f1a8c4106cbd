package e2e

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/evigate/evigate/internal/testenv"
)

// listAnchors returns the anchors that GitHub generates for the headings of page.
func listAnchors(page string) (names []string) {
	punctuation := regexp.MustCompile(`[^\pL\pN _-]`)
	for _, heading := range regexp.MustCompile(`(?m)^#+ (.*)$`).FindAllStringSubmatch(fencedBlockPattern.ReplaceAllString(page, ""), -1) {
		names = append(names, strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(heading[1]), ""), " ", "-"))
	}
	return names
}

func TestManualLinksResolve(t *testing.T) {
	pages := readManualPages(t)
	code, link := regexp.MustCompile("`[^`]*`"), regexp.MustCompile(`\]\(([^):]+)\)`)
	for name, page := range pages {
		for _, match := range link.FindAllStringSubmatch(code.ReplaceAllString(fencedBlockPattern.ReplaceAllString(page, ""), ""), -1) {
			target, anchor, _ := strings.Cut(match[1], "#")
			if target == "" {
				target = filepath.Base(name)
			}
			target = filepath.Join(filepath.Dir(name), target)
			if _, err := os.Stat(filepath.Join(testenv.GetRoot(), target)); err != nil || !filepath.IsLocal(target) {
				t.Errorf("%s: %s is not in the repository", name, match[1])
			} else if anchor != "" && !slices.Contains(listAnchors(pages[target]), anchor) {
				t.Errorf("%s: %s does not match a heading", name, match[1])
			}
		}
	}
}
