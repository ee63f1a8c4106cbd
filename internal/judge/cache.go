package judge

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"sync"

	"golang.org/x/sync/singleflight"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/llm"
	"github.com/evigate/evigate/internal/llm/wire"
	"github.com/evigate/evigate/ledger"
)

const cacheFileName = "verdicts.jsonl"

// verdict is one model's answer to one request.
type verdict struct {
	Key    string         `json:"input"`
	Model  string         `json:"model"`
	State  evidence.State `json:"state"`
	Reason string         `json:"reason"`
}

// Validate rejects an unavailable verdict, which is never cached.
func (v *verdict) Validate() error {
	if v.State != evidence.Verified && v.State != evidence.Failed {
		return errors.New("no verdict")
	}
	return nil
}

// VerdictCache is the verdict cache of a run directory. A request is paid for once, and cannot be repeated until it
// passes. It is safe for concurrent use.
type VerdictCache struct {
	path     string
	requests singleflight.Group

	mu       sync.Mutex
	verdicts map[string]verdict
	file     *ledger.Writer
	pending  []verdict // not yet returned by [Grader.DrainVerdicts]
}

// OpenVerdictCache reads the cache in dir, and skips invalid lines. It writes nothing. The caller must Close the result.
func OpenVerdictCache(dir string) (*VerdictCache, error) {
	c := &VerdictCache{path: filepath.Join(dir, cacheFileName), verdicts: map[string]verdict{}}
	content, err := os.ReadFile(c.path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	for line := range bytes.Lines(content) {
		var v verdict
		if json.Unmarshal(line, &v) == nil && v.Validate() == nil {
			c.verdicts[v.Key] = v
		}
	}
	return c, nil
}

// getOrFetch returns the verdict for key, and calls fetch if none is cached. Concurrent callers share a verdict, but
// not an error: it may be the cancellation of another caller's context.
func (c *VerdictCache) getOrFetch(key string, fetch func() verdict) (v verdict, cached bool) {
	fetched := false
	for !fetched && v.Validate() != nil {
		shared, _, _ := c.requests.Do(key, func() (any, error) {
			c.mu.Lock()
			result, ok := c.verdicts[key]
			c.mu.Unlock()
			if ok {
				return result, nil
			}
			result, fetched = fetch(), true
			result.Key = key
			if result.Validate() == nil {
				c.mu.Lock()
				defer c.mu.Unlock()
				c.storeVerdict(&result)
				c.pending = append(c.pending, result)
			}
			return result, nil
		})
		v, _ = shared.(verdict)
	}
	return v, !fetched
}

// storeVerdict requires c.mu. It ignores write errors: the verdict also goes to the ledger, whose writer reports them.
func (c *VerdictCache) storeVerdict(v *verdict) {
	c.verdicts[v.Key] = *v
	if c.file == nil {
		c.file, _ = ledger.Open(c.path)
	}
	if c.file != nil {
		_ = c.file.Write(v)
	}
}

// DrainVerdicts returns the verdicts fetched since its last call, encoded for [VerdictCache.Add] on another machine, or nil.
func (p *Grader) DrainVerdicts() json.RawMessage {
	c := p.cache
	if c == nil {
		return nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.pending) == 0 {
		return nil
	}
	encoded, _ := json.Marshal(c.pending) // strings are always encodable
	c.pending = nil
	return encoded
}

// Add stores a result of [Grader.DrainVerdicts]. If two machines got different verdicts for one request it retains
// the failure, so that a regrade cannot change a failure to a pass.
func (c *VerdictCache) Add(encoded json.RawMessage) error {
	if encoded == nil {
		return nil
	}
	var verdicts []verdict
	if err := json.Unmarshal(encoded, &verdicts); err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, v := range verdicts {
		if current := c.verdicts[v.Key].State; v.Validate() == nil && current != v.State && current != evidence.Failed {
			c.storeVerdict(&v)
		}
	}
	return nil
}

// Close closes the cache file. c may be nil.
func (c *VerdictCache) Close() error {
	if c == nil || c.file == nil {
		return nil
	}
	return c.file.Close()
}

// computeCacheKey hashes everything on which a verdict can depend. The encoding is part of the stored format.
func computeCacheKey(model llm.Config, r wire.Request) string {
	prompt := struct{ System, Messages, Schema any }{r.System, r.Messages, r.Schema}
	text, _ := json.Marshal([]any{model.URL, model.EncodeBehavior(), prompt}) // strings and a constant schema
	sum := sha256.Sum256(text)
	return hex.EncodeToString(sum[:])
}
