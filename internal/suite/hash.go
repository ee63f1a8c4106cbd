package suite

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strconv"

	"github.com/evigate/evigate/internal/config"
	"github.com/evigate/evigate/internal/fingerprint"
)

// ComputeDigest returns a short hash of parts, in hex.
func ComputeDigest(parts ...string) string {
	h := sha256.New()
	for _, part := range parts {
		fmt.Fprintf(h, "%d:%s", len(part), part)
	}
	return hex.EncodeToString(h.Sum(nil)[:8])
}

// ComputeHash returns a digest of the task that is independent of file format and key order.
func (t *Task) ComputeHash() string {
	data, _ := json.Marshal(t) // it was decoded from JSON or YAML
	var value any
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	_ = decoder.Decode(&value)
	data, _ = json.Marshal(value)
	return ComputeDigest(string(data))
}

// ComputeHashes hashes the suite's settings and the scripts that its agents, setup and teardown name. It excludes the
// tasks, layout and comments, and what may differ when a run is resumed: the budget, the number of jobs and the
// sandbox. It returns one hash for each value of the rerun key, which may differ too; the key "" is for a suite without it.
func (s *Suite) ComputeHashes() map[string]string {
	settings := map[string]string{}
	for _, key := range s.file.ListKeys() {
		if !slices.Contains([]string{"tasks", "budget", "jobs", "description", "rerun", "sandbox"}, key) {
			settings[key] = string(s.file.GetJSON(key))
		}
	}
	var scripts []string
	for _, command := range slices.Concat(s.Setup, s.Teardown) {
		scripts = append(scripts, s.hashScripts(command))
	}
	for _, name := range slices.Sorted(slices.Values(s.Order)) {
		scripts = append(scripts, s.hashScripts(s.Variants[name].Command))
	}
	hashes := map[string]string{}
	for _, rerun := range []string{"", RerunAuto, RerunRejected, RerunSafe, RerunNever} {
		if rerun != "" {
			settings["rerun"] = strconv.Quote(rerun)
		}
		var parts []string
		for _, key := range slices.Sorted(maps.Keys(settings)) {
			parts = append(parts, key, settings[key])
		}
		hashes[rerun] = ComputeDigest(append(parts, scripts...)...)
	}
	return hashes
}

// DescribeAgent returns the settings that identify a variant's agent.
func (s *Suite) DescribeAgent(variant string) fingerprint.Agent {
	v := s.Variants[variant]
	agent := fingerprint.Agent{Command: v.Command, Env: map[string]string{}, Settings: map[string]string{"version": v.Version, "url": v.URL, "method": v.Method}}
	maps.Copy(agent.Env, s.Env)
	maps.Copy(agent.Env, v.Env)
	for name, value := range v.Headers {
		agent.Settings["headers."+name] = value
	}
	var body any
	_ = json.Unmarshal(v.Body, &body) // it is absent, or was converted from YAML
	flattenSetting(agent.Settings, "body", body)
	maps.DeleteFunc(agent.Settings, func(_, value string) bool { return value == "" })
	return agent
}

func flattenSetting(settings map[string]string, path string, value any) {
	switch value := value.(type) {
	case nil:
	case map[string]any:
		for key, member := range value {
			flattenSetting(settings, path+"."+key, member)
		}
	case []any:
		for index, item := range value {
			flattenSetting(settings, path+"["+strconv.Itoa(index)+"]", item)
		}
	default:
		settings[path] = fmt.Sprint(value)
	}
}

// ComputeVersion returns the version of variant, or else a hash of its settings and scripts.
func (s *Suite) ComputeVersion(variant string) (string, error) {
	v := s.Variants[variant]
	if v.Version == "" {
		return ComputeDigest(string(s.file.GetJSON("variants", variant)), s.hashScripts(v.Command)), nil
	}
	return config.ExpandVariables(v.Version)
}

// hashScripts hashes only the scripts of command, because the command may write the other files that it names.
func (s *Suite) hashScripts(command config.Command) string {
	var parts []string
	for _, script := range command.ListScripts() {
		hash, _ := HashFile(s.ResolvePath(script)) // a missing one is reported where the command is resolved
		parts = append(parts, hash)
	}
	return ComputeDigest(parts...)
}

// HashFile returns the SHA-256 of a file's content, in hex.
func HashFile(path string) (string, error) {
	f, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer f.Close()
	h := sha256.New()
	_, err = io.Copy(h, f)
	return hex.EncodeToString(h.Sum(nil)), err
}
