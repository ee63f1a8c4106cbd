package app

import (
	"bytes"
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"sync"

	"github.com/evigate/evigate/internal/demo"
	"github.com/evigate/evigate/internal/production/settings"
	"github.com/evigate/evigate/internal/run/rundir"
	"github.com/evigate/evigate/internal/suite"
)

// CreateDemoDirectory creates a run directory for the demo. It uses a temporary directory if the
// working directory is not writable.
func CreateDemoDirectory() (string, error) {
	dir, err := rundir.Create("demo")
	if err != nil {
		return os.MkdirTemp("", "evigate-demo-")
	}
	return dir, nil
}

// CreateDemoSuite writes the refund demo under dir and loads it.
func CreateDemoSuite(dir string) (*suite.Suite, error) {
	path, err := demo.WriteSuite(dir)
	if err != nil {
		return nil, err
	}
	return suite.Load(path)
}

// LiveDemoRequest configures the production demo.
type LiveDemoRequest struct {
	// Dir receives the demo's suite, settings and databases.
	Dir                 string
	Address, WebhookURL string
	// Log must be safe for concurrent use.
	Log func(string)
	// OnReady is called once the server is listening, before any trace is sent.
	OnReady func(url, settingsPath string)
}

// RunLiveDemo runs a production server and sends it simulated traces until ctx ends.
func RunLiveDemo(ctx context.Context, r LiveDemoRequest) error {
	settingsPath, err := demo.WriteLiveSuite(r.Dir)
	if err != nil {
		return err
	}
	config, err := settings.Load(settingsPath)
	if err != nil {
		return err
	}
	config.Webhook = r.WebhookURL
	ctx, cancel := context.WithCancel(ctx)
	var group sync.WaitGroup
	var simulationErr error
	startSimulation := func(url string) {
		r.OnReady(url, settingsPath)
		group.Go(func() {
			defer cancel()
			simulationErr = demo.SimulateProduction(ctx, url, r.Log)
		})
	}
	err = Serve(ctx, ServeRequest{Settings: config, Address: r.Address, DataDir: filepath.Dir(settingsPath), Log: r.Log, OnReady: startSimulation})
	cancel()
	group.Wait()
	return errors.Join(err, simulationErr)
}

// InitSuite writes the starter suite to dir, unless that would overwrite a file, and returns the file
// name of its agent script. If sh is not on PATH, as on Windows, the suite calls the built-in
// [demo.RunStarterAgent] and script is empty.
func InitSuite(dir string) (script string, err error) {
	if err := demo.CopyFiles("starter", dir); err != nil {
		return "", err
	}
	if _, err := exec.LookPath("sh"); err == nil {
		return demo.StarterScript, nil
	}
	path := filepath.Join(dir, suite.FileName)
	text, err := os.ReadFile(path)
	if err != nil {
		return "", err
	}
	text = bytes.Replace(text, []byte("[sh, ./"+demo.StarterScript), []byte("[evigate, demo, stand-in"), 1)
	return "", errors.Join(os.WriteFile(path, text, 0o666), os.Remove(filepath.Join(dir, demo.StarterScript)))
}
