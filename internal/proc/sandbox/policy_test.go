//go:build unix

package sandbox

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/evigate/evigate/internal/proc"
	"github.com/evigate/evigate/internal/proc/sandbox/supervisor"
)

func TestBuildRulesResolvesLinksAndDropsRedundantRules(t *testing.T) {
	root := resolvePath(t.TempDir())
	if err := os.Symlink(root, root+"/link"); err != nil {
		t.Fatal(err)
	}
	rules := buildRules(Policy{
		Hidden:   []string{root + "/link/hidden", root + "/hidden/nested", root + "/lifted"},
		ReadOnly: []string{root + "/lifted", root + "/hidden/data"},
		Writable: []string{root + "/cache", root + "/private"},
	}, root+"/private", false)
	rules = slices.DeleteFunc(rules, func(rule supervisor.Rule) bool { return strings.HasPrefix(rule.Path, "/dev/") })
	expected := []supervisor.Rule{
		{Path: "/", Access: supervisor.AccessWrite}, {Path: root + "/hidden"}, {Path: root + "/hidden/data", Access: supervisor.AccessRead},
		{Path: root + "/lifted", Access: supervisor.AccessRead}, {Path: root + "/private"},
	}
	if diff := cmp.Diff(expected, rules); diff != "" {
		t.Error(diff)
	}
}

func TestSeatbeltProfilePassesPathsAsParameters(t *testing.T) {
	backend := seatbeltBackend{strict: true, rules: []supervisor.Rule{{Path: "/", Access: supervisor.AccessRead}, {Path: `/a") (allow default`}}}
	args := backend.buildArgs(&proc.Command{Paths: []string{"/work"}, Endpoints: []string{"127.0.0.1:8080"}})
	expected := []string{seatbeltProgram, "-D", "PATH0=/", "-D", `PATH1=/a") (allow default`, "-D", "PATH2=/work", "-p", `(version 1)
(allow default)
(deny process-info* signal)
(allow process-info* signal (target same-sandbox))
(allow file-read-data (subpath (param "PATH0"))) (deny file-write* (subpath (param "PATH0")))
(deny file-read-data (subpath (param "PATH1"))) (deny file-write* (subpath (param "PATH1")))
(allow file-read-data (subpath (param "PATH2"))) (allow file-write* (subpath (param "PATH2")))
(allow file-write-data (subpath "/dev"))
(deny network*)
(allow network-outbound (remote tcp "localhost:8080"))`, "--"}
	if diff := cmp.Diff(expected, args); diff != "" {
		t.Error(diff)
	}
}
