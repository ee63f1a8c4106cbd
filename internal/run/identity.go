package run

import (
	"fmt"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/fingerprint"
	"github.com/evigate/evigate/internal/run/filetree"
	"github.com/evigate/evigate/internal/textfmt"
)

const (
	// fingerprintsFile, in a run directory, contains a [storedIdentity].
	fingerprintsFile = "fingerprints.json"
	// rescanIntervalFactor times the duration of a scan is the minimum interval between two scans.
	rescanIntervalFactor = 20
)

// storedIdentity contains the components of each variant's fingerprint, so that a change can be named.
type storedIdentity struct {
	Manifests map[string]fingerprint.Manifest `json:"manifests"`
	// Outputs contains the data files that changed while trials were running, and with a trailing slash
	// the directories in which such files were created.
	Outputs map[string]bool `json:"outputs,omitzero"`
	// Running is true while a command runs trials. After a crash, Outputs may be incomplete.
	Running bool `json:"running,omitzero"`
}

func (i *storedIdentity) isOutput(name string, kind fingerprint.Kind) bool {
	return kind == fingerprint.Data && (i.Outputs[name] || i.Outputs[path.Dir(name)+"/"])
}

// addOutput records a changed data file of the agent with that manifest.
func (i *storedIdentity) addOutput(manifest fingerprint.Manifest, change fingerprint.Change) {
	directory := path.Dir(change.Name)
	isOutputDirectory := change.Type == fingerprint.Added && directory != "."
	for name, component := range manifest {
		isOutputDirectory = isOutputDirectory && (component.Kind != fingerprint.Source || path.Dir(name) != directory)
	}
	if isOutputDirectory {
		i.Outputs[directory+"/"] = true
	} else {
		i.Outputs[change.Name] = true
	}
}

func (i *storedIdentity) removeOutputs(manifest fingerprint.Manifest) fingerprint.Manifest {
	manifest = maps.Clone(manifest)
	maps.DeleteFunc(manifest, func(name string, c fingerprint.Component) bool { return i.isOutput(name, c.Kind) })
	return manifest
}

// identityMonitor compares a run's agents with those that it started with.
type identityMonitor struct {
	mu sync.Mutex
	storedIdentity
	nextScan time.Time
}

// loadIdentity reads the stored identity. A run of the first release, and a new run, have none.
func (r *runner) loadIdentity() {
	stored := &r.identity.storedIdentity
	if r.directory.Run.Run == "" || !r.directory.ReadJSON(fingerprintsFile, stored) {
		*stored = storedIdentity{} // the fingerprints in the ledger are compared instead
	}
	if stored.Manifests == nil {
		stored.Manifests = map[string]fingerprint.Manifest{}
	}
	if stored.Outputs == nil {
		stored.Outputs = map[string]bool{}
	}
}

func (r *runner) saveIdentity() error {
	name := filepath.Join(r.directory.Path, fingerprintsFile)
	if err := r.directory.WriteJSON(fingerprintsFile+".tmp", &r.identity.storedIdentity); err != nil {
		return err
	}
	return os.Rename(name+".tmp", name)
}

// checkResumedAgents returns an error if a variant differs from the one that the run started with.
func (r *runner) checkResumedAgents() error {
	stored := &r.identity.storedIdentity
	isExcluded, err := r.local.BuildExclusionFilter()
	if err != nil {
		return err
	}
	for _, variant := range r.directory.Run.Variants {
		before, current := stored.Manifests[variant.Name], r.local.Profile.Manifests[variant.Name]
		if current == nil { // the suite no longer has this variant, which the caller reports
			continue
		}
		if before == nil {
			if variant.Fingerprint != "" && variant.Fingerprint != current.Digest() {
				return r.newChangedAgentError(variant.Name, nil)
			}
			continue
		}
		changes := slices.DeleteFunc(fingerprint.Diff(before, current), func(c fingerprint.Change) bool {
			if stored.Running && c.Kind == fingerprint.Data && c.Type == fingerprint.Added {
				stored.addOutput(before, c)
			}
			return stored.isOutput(c.Name, c.Kind) || c.Kind != fingerprint.Setting && isExcluded(c.Name, false)
		})
		if len(changes) > 0 {
			return r.newChangedAgentError(variant.Name, changes)
		}
	}
	return nil
}

func (r *runner) newChangedAgentError(variant string, changes []fingerprint.Change) error {
	cause := fmt.Sprintf("variant %q has changed since this run began", variant)
	if changes != nil {
		cause += ": " + formatChanges(changes)
	}
	return r.directory.NewError(cause, formatChangeRemedy(changes))
}

func formatChanges(changes []fingerprint.Change) string {
	var descriptions []string
	for _, change := range changes {
		descriptions = append(descriptions, change.String())
	}
	return textfmt.JoinFirst(descriptions, 5, len(changes))
}

func formatChangeRemedy(changes []fingerprint.Change) string {
	remedy := "undo the change, or start a new run in another directory"
	if len(changes) > 0 && changes[0].Kind != fingerprint.Setting && filepath.IsLocal(changes[0].Name) {
		remedy += fmt.Sprintf("; if the file is not an input of the agent, add the line /%s to %s", changes[0].Name, filetree.IgnoreFile)
	}
	return remedy
}

// startIdentityMonitor stores the current agents as those of the run.
func (r *runner) startIdentityMonitor() error {
	stored := &r.identity.storedIdentity
	for _, variant := range r.Variants {
		stored.Manifests[variant] = stored.removeOutputs(r.local.Profile.Manifests[variant])
	}
	stored.Running = r.Queue == nil // a worker's agents write to its own copy of the suite
	return r.saveIdentity()
}

// scanPhase selects which differences a scan accepts as part of the run's agents.
type scanPhase int

const (
	scanBeforeTrials scanPhase = iota // every difference: the setup of the idle run may have built the agent
	scanDuringTrials                  // none
	scanAfterTrials                   // added files, which the trials generated
)

// pollAgents stops the run if an agent has changed. It limits its share of the run's time.
func (r *runner) pollAgents() {
	monitor := &r.identity
	if !monitor.mu.TryLock() {
		return
	}
	defer monitor.mu.Unlock()
	if started := time.Now(); started.After(monitor.nextScan) {
		r.rescanAgents(scanDuringTrials)
		monitor.nextScan = time.Now().Add(rescanIntervalFactor * time.Since(started))
	}
}

// rescanAgents records the agents' outputs, and stops the run if any other component has changed.
func (r *runner) rescanAgents(phase scanPhase) {
	if r.Queue != nil {
		return
	}
	stored := &r.identity.storedIdentity
	outputCount := len(stored.Outputs)
	for _, variant := range r.Variants {
		before, current := stored.Manifests[variant], r.local.ScanAgent(variant)
		changes := fingerprint.Diff(before, current)
		edits := slices.DeleteFunc(slices.Clone(changes), func(c fingerprint.Change) bool {
			return c.Kind == fingerprint.Data || c.Kind == fingerprint.Source && c.Type == fingerprint.Added
		})
		if len(edits) > 0 && phase != scanBeforeTrials {
			r.stopForChangedAgent(variant, edits, phase)
			continue
		}
		for _, change := range changes {
			if change.Kind == fingerprint.Data && !stored.isOutput(change.Name, change.Kind) {
				stored.addOutput(before, change)
			}
		}
		if phase != scanDuringTrials {
			stored.Manifests[variant] = stored.removeOutputs(current)
		}
	}
	if len(stored.Outputs) > outputCount || phase == scanBeforeTrials {
		r.scheduler.ReportError(r.saveIdentity())
	}
}

func (r *runner) stopForChangedAgent(variant string, changes []fingerprint.Change, phase scanPhase) {
	reason := r.local.Masker.MaskString(fmt.Sprintf("variant %q changed during the run: %s", variant, formatChanges(changes)))
	// After the last trial there is nothing to stop, and --resume reports the change.
	if phase != scanAfterTrials && r.scheduler.Stop(&evidence.Stop{Cause: "agent_changed", Reason: reason}) {
		r.Logf("Stopping, because %s; %s.", reason, formatChangeRemedy(changes))
	}
}

// stopIdentityMonitor runs after the last trial. It corrects each fingerprint in the ledger that
// included a file which proved to be an output.
func (r *runner) stopIdentityMonitor() error {
	r.rescanAgents(scanAfterTrials)
	stored := &r.identity.storedIdentity
	stored.Running = false
	var corrected []evidence.RunVariant
	for _, variant := range r.directory.Run.Variants {
		// The agent of a run without a fingerprint is unknown, so that run does not get one.
		if digest := stored.removeOutputs(stored.Manifests[variant.Name]).Digest(); variant.Fingerprint != "" && variant.Fingerprint != digest {
			variant.Fingerprint = digest
			corrected = append(corrected, variant)
		}
	}
	if err := r.saveIdentity(); err != nil || corrected == nil {
		return err
	}
	return r.directory.AppendRunLine(&evidence.Run{Variants: corrected})
}
