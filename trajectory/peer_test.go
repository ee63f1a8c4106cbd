package trajectory

import (
	"bytes"
	"encoding/json"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"testing"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/testenv"
)

type peerCase struct {
	Args     string                  `json:"args"`
	Expected []evidence.ExpectedCall `json:"expected"`
	Made     []evidence.ToolCall     `json:"made"`
}

type peerVerdict struct{ Exact, AnyOrder bool }

// peerModes maps agentevals' names to ours. It names the relation from the call's side.
var peerModes = map[string]Mode{"exact": Exact, "superset": Subset, "ignore": Ignore}

func runPeer(t *testing.T, cases []peerCase) (verdicts []peerVerdict) {
	input, err := json.Marshal(cases)
	if err != nil {
		t.Fatal(err)
	}
	peer := exec.CommandContext(t.Context(), testenv.RequireEnv(t, "EVIGATE_TEST_PYTHON"), "testdata/agentevals_peer.py")
	peer.Env = append(os.Environ(), "LANGSMITH_TRACING=false", "LANGSMITH_TRACING_V2=false",
		"LANGCHAIN_TRACING=false", "LANGCHAIN_TRACING_V2=false", "LANGSMITH_TEST_TRACKING=false")
	peer.Stdin, peer.Stderr = bytes.NewReader(input), t.Output()
	output, err := peer.Output()
	if err == nil {
		err = json.Unmarshal(output, &verdicts)
	}
	if err != nil || len(verdicts) != len(cases) {
		t.Fatalf("%d verdicts for %d cases: %v", len(verdicts), len(cases), err)
	}
	return verdicts
}

// generateCase derives the actual path from the expected one, so that near misses are common.
func generateCase(r *rand.Rand, mode string) peerCase {
	c := peerCase{Args: mode}
	name := func() string { return []string{"f", "f", "g"}[r.IntN(3)] }
	for range 1 + r.IntN(5) {
		call := evidence.ExpectedCall{Name: name(), Args: generateArgs(r)}
		c.Expected = append(c.Expected, call)
		actual := evidence.ToolCall{Name: call.Name, Args: call.Args}
		switch r.IntN(10) {
		case 0:
			actual.Args = generateArgs(r)
		case 1:
			c.Made = append(c.Made, evidence.ToolCall{Name: name(), Args: generateArgs(r)})
		case 2:
			actual.Name = name()
		}
		c.Made = append(c.Made, actual)
	}
	if r.IntN(2) == 0 {
		r.Shuffle(len(c.Made), func(i, j int) { c.Made[i], c.Made[j] = c.Made[j], c.Made[i] })
	}
	return c
}

func TestAgreesWithAgentevals(t *testing.T) {
	// The peer is wrong on these two: it pairs greedily, and in Python true equals 1.
	greedy, boolean := peerCase{Args: "superset"}, peerCase{Args: "exact"}
	greedy.Expected, greedy.Made = parsePaths(`f{"a":1} | f{"a":1,"b":2}`, `f{"a":1,"b":2} | f{"a":1}`)
	boolean.Expected, boolean.Made = parsePaths(`f{"a":1}`, `f{"a":true}`)
	cases := []peerCase{boolean, greedy}
	r := rand.New(rand.NewPCG(5, 6))
	for i := range 1500 {
		cases = append(cases, generateCase(r, []string{"exact", "superset", "ignore"}[i%3]))
	}
	// Where the peer misses a match of ours, it must find it once the calls come in our pairing's
	// order. Every such case is sent both ways.
	ours, reordered := make([]Match, len(cases)), map[int]int{}
	for i, c := range slices.Clone(cases) {
		m := NewMatcher(Options{Args: peerModes[c.Args]})
		ours[i] = m.Match(c.Expected, c.Made)
		if ours[i].AnyOrder && c.Args == "superset" {
			m.computeMatching()
			c.Made = make([]evidence.ToolCall, len(c.Expected))
			for call, e := range m.pairing.partner {
				if e >= 0 {
					c.Made[e] = cases[i].Made[call]
				}
			}
			reordered[i], cases = len(cases), append(cases, c)
		}
	}
	theirs := runPeer(t, cases)
	if ours[0].AnyOrder || !theirs[0].AnyOrder || !ours[1].AnyOrder || theirs[1].AnyOrder {
		t.Errorf("the known faults changed: ours %+v, theirs %+v", ours[:2], theirs[:2])
	}
	missed, matches := 0, 0
	for i := 2; i < len(ours); i++ {
		verdict := theirs[i]
		if again, ok := reordered[i]; ok && !verdict.AnyOrder {
			verdict.AnyOrder = theirs[again].Exact
			missed++
		}
		if verdict != (peerVerdict{ours[i].Exact, ours[i].AnyOrder}) {
			text, _ := json.Marshal(cases[i])
			t.Errorf("ours %+v, theirs %+v on %s", ours[i], theirs[i], text)
		}
		if verdict.AnyOrder {
			matches++
		}
	}
	t.Logf("%d cases, %d matches, of which the peer's greedy pairing missed %d", len(ours)-2, matches, missed)
}
