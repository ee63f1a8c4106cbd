package evigate_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/evigate/evigate"
	"github.com/evigate/evigate/gate"
	"github.com/evigate/evigate/internal/app"
	"github.com/evigate/evigate/internal/testenv"
)

func TestRunStartsCommandsFromATestBinary(t *testing.T) {
	if testing.Short() {
		t.Skip("runs 60 trials")
	}
	testenv.RequireProgram(t, "sh")
	dir := t.TempDir()
	if _, err := app.InitSuite(dir); err != nil {
		t.Fatal(err)
	}
	result, err := evigate.Run(t.Context(), evigate.RunRequest{
		Suite: dir, Out: t.TempDir(), Gates: map[string]gate.Threshold{"task_success": {Min: new(0.99)}},
	})
	if err != nil {
		t.Fatal(err)
	}
	if result.Verdict != gate.Inconclusive || result.Variants[0].Metrics["task_success"].Value != 1 {
		t.Errorf("the verdict is %s; expected every trial verified, and too few of them for 99%%", result.Verdict)
	}
	for format, expected := range map[string]string{"text": "Task success", "json": `"verdict": "inconclusive"`, "markdown": "Task success", "html": "</html>", "junit": "<testsuite"} {
		var b strings.Builder
		if err := evigate.Write(&b, result, format); err != nil || !strings.Contains(b.String(), expected) {
			t.Errorf("%s does not contain %q (error: %v)", format, expected, err)
		}
	}
}

func TestRunRejectsInvalidRequests(t *testing.T) {
	writeSuite := func(text string) string {
		path := filepath.Join(t.TempDir(), "evigate.yaml")
		if err := os.WriteFile(path, []byte("tasks: [{id: a}]\nchecks: [{file: done}]\n"+text), 0o666); err != nil {
			t.Fatal(err)
		}
		return path
	}
	t.Setenv("PATH", t.TempDir())
	demoSuite := writeSuite("variants: {a: {command: [evigate, demo]}}\ngates: {task_success: {min: 0.5}}")
	for expected, r := range map[string]evigate.RunRequest{
		"set Suite and Out":            {Suite: demoSuite},
		"use 1 to 1024":                {Suite: demoSuite, Out: t.TempDir(), Jobs: -1},
		"no threshold":                 {Suite: writeSuite("variants: {a: {command: [agent]}}"), Out: t.TempDir()},
		`no metric "success"`:          {Suite: demoSuite, Out: t.TempDir(), Gates: map[string]gate.Threshold{"success": {Min: new(0.5)}}},
		`the program "evigate" is not`: {Suite: demoSuite, Out: t.TempDir()}, // the test binary must not be started as evigate
	} {
		if _, err := evigate.Run(t.Context(), r); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("got %v, expected %s", err, expected)
		}
	}
}

func TestRunReturnsNoVerdictAfterCancellation(t *testing.T) {
	shop := newShop("")
	defer shop.Close()
	t.Setenv("SHOP", shop.URL)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	result, err := evigate.Run(ctx, evigate.RunRequest{Suite: "testdata/shop", Out: t.TempDir()})
	if result != nil || !errors.Is(err, context.Canceled) {
		t.Errorf("got %v and %v, expected only the context's error", result, err)
	}
}
