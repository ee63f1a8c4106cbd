// Package production monitors agents in production. A [Service] connects the subpackages: it ingests spans and
// records, verifies runs at their destinations, assesses each agent's health, and raises alerts. It never retries or
// repairs an agent's work.
//
// All durable state is in the store. Any number of services may share one, and any of them may be killed at any time.
package production

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/evigate/evigate/internal/config"
	"github.com/evigate/evigate/internal/production/alert"
	"github.com/evigate/evigate/internal/production/assess"
	"github.com/evigate/evigate/internal/production/ingest"
	"github.com/evigate/evigate/internal/production/livecheck"
	"github.com/evigate/evigate/internal/production/settings"
	"github.com/evigate/evigate/internal/production/store"
	"github.com/evigate/evigate/internal/secret"
)

// Service monitors the agents of one store. It is safe for concurrent use.
type Service struct {
	Config   *settings.Config
	Ingester *ingest.Ingester

	store    *store.Store
	profiles settings.Profiles
	alerts   *alert.Manager
	masker   *secret.Masker
	log      func(string)

	scanLock    *semaphore.Weighted // limits the memory that assessments and reports use
	refreshLock *semaphore.Weighted
	latest      atomic.Pointer[Snapshot]

	suiteLock sync.Mutex // held while a task is added to a suite

	mu        sync.Mutex
	jobErrors map[string]string // by job name
}

// New returns a Service and registers the configured agents in st. log receives a line for each alert and job error.
func New(c *settings.Config, profiles settings.Profiles, st *store.Store, log func(string)) (*Service, error) {
	secrets := []string{c.Webhook}
	for _, name := range slices.Sorted(maps.Keys(profiles)) {
		if s := profiles[name].LiveSuite; s != nil {
			secrets = append(secrets, s.ListSecretValues()...)
		}
	}
	masker := secret.New(secrets...)
	s := &Service{
		Config: c, Ingester: ingest.New(st, profiles, masker, c.Content), store: st, profiles: profiles, masker: masker,
		log:      func(line string) { log(masker.MaskString(line)) },
		scanLock: semaphore.NewWeighted(1), refreshLock: semaphore.NewWeighted(1), jobErrors: map[string]string{},
	}
	s.alerts = &alert.Manager{Store: st, Config: c, Masker: masker, Log: s.log}
	return s, st.Write(func(tx *store.Tx) error {
		for name := range profiles {
			if name != settings.AnyAgent {
				tx.RegisterAgent(name)
			}
		}
		return nil
	})
}

// The jobs that must succeed for a snapshot to be current.
const (
	jobAssemble = "assembling traces"
	jobAssess   = "assessing health"
)

// RunJobs runs the background jobs until ctx ends.
func (s *Service) RunJobs(ctx context.Context) {
	pollInterval := min(s.Config.GetRefreshInterval(), 250*time.Millisecond)
	var jobs sync.WaitGroup
	startJob := func(name string, interval time.Duration, wakeup <-chan struct{}, run func(context.Context) error) {
		jobs.Go(func() {
			for ctx.Err() == nil {
				if err := run(ctx); ctx.Err() == nil {
					s.recordJobResult(name, err)
				}
				select {
				case <-ctx.Done():
				case <-wakeup:
				case <-time.After(interval):
				}
			}
		})
	}
	startJob(jobAssemble, time.Second, s.Ingester.SpansStored, s.Ingester.AssembleTraces)
	startJob("verifying runs", pollInterval, nil, (&livecheck.Checker{Store: s.store, Profiles: s.profiles, Masker: s.masker}).VerifyDueRuns)
	startJob(jobAssess, pollInterval, nil, s.refreshIfDue)
	if s.Config.Webhook != "" {
		startJob("sending alerts", pollInterval, nil, s.alerts.DeliverDueAlerts)
	}
	if retention := time.Duration(s.Config.Retain); retention > 0 {
		startJob("deleting old runs", min(retention/4, time.Hour), nil, func(ctx context.Context) error {
			return s.store.DeleteExpired(ctx, time.Now().Add(-retention).UnixMilli())
		})
	}
	jobs.Wait()
}

// recordJobResult stores the latest result of a job, and logs its first failure and its recovery.
func (s *Service) recordJobResult(job string, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	wasFailing := s.jobErrors[job] != ""
	if err != nil {
		s.jobErrors[job] = s.masker.MaskString(fmt.Sprintf("%s fails: %v", job, err))
		if !wasFailing {
			s.log(s.jobErrors[job])
		}
	} else if wasFailing {
		delete(s.jobErrors, job)
		s.log(job + " works again")
	}
}

// ListJobErrors returns the errors of the background jobs that are failing.
func (s *Service) ListJobErrors() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Sorted(maps.Values(s.jobErrors))
}

// IsReady reports whether the database responds.
func (s *Service) IsReady(ctx context.Context) bool {
	_, err := s.store.GetTick(ctx)
	return err == nil
}

// Snapshot is the health of every agent at one time. It is immutable.
type Snapshot struct {
	At     time.Time       `json:"assessed_at"`
	Window config.Duration `json:"window"`
	// Outdated is true if the snapshot is no longer current. Nothing in it is then healthy.
	Outdated bool           `json:"old"`
	Agents   []*AgentStatus `json:"agents"`

	Backlog  store.Backlog `json:"-"`
	duration time.Duration // of the assessment
}

// AgentStatus is an agent's health and its incidents.
type AgentStatus struct {
	*assess.Health
	Incidents []alert.Incident `json:"incidents"`
}

// FindAgent returns the status of the agent name, or nil.
func (s *Snapshot) FindAgent(name string) *AgentStatus {
	if i := slices.IndexFunc(s.Agents, func(a *AgentStatus) bool { return a.Name == name }); i >= 0 {
		return s.Agents[i]
	}
	return nil
}

const (
	// A reader waits this long for a new snapshot, and then uses the previous one.
	readerTimeout = 150 * time.Millisecond
	// Assessments start at least this many times their duration apart, so that they never starve ingestion.
	minIntervalFactor = 4
)

// GetSnapshot returns a new snapshot if one is ready within readerTimeout, and otherwise the latest. It returns nil
// before the first assessment has finished.
func (s *Service) GetSnapshot(ctx context.Context) *Snapshot {
	if last := s.latest.Load(); last == nil || last.duration < readerTimeout {
		requestedAt := time.Now()
		waitCtx, stopWaiting := context.WithTimeout(ctx, readerTimeout)
		go func() {
			defer stopWaiting()
			if s.refreshLock.Acquire(waitCtx, 1) != nil {
				return
			}
			defer s.refreshLock.Release(1)
			if last := s.latest.Load(); last == nil || last.At.Before(requestedAt) {
				// A started assessment finishes for the next reader. The background job reports errors.
				_ = s.refreshSnapshot(context.WithoutCancel(ctx))
			}
		}()
		<-waitCtx.Done()
	}
	last := s.latest.Load()
	if last == nil || !s.isOutdated(last) {
		return last
	}
	outdated := *last
	outdated.Outdated, outdated.Agents = true, nil
	for _, a := range last.Agents {
		outdated.Agents = append(outdated.Agents, &AgentStatus{a.CopyAsStale(), a.Incidents})
	}
	return &outdated
}

// isOutdated reports whether snapshot is too old, or whether a failing job keeps new evidence out of it.
func (s *Service) isOutdated(snapshot *Snapshot) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	maxAge := max(time.Minute, 3*s.Config.GetRefreshInterval(), 2*minIntervalFactor*snapshot.duration)
	return time.Since(snapshot.At) > maxAge || s.jobErrors[jobAssemble] != "" || s.jobErrors[jobAssess] != ""
}

func (s *Service) refreshIfDue(ctx context.Context) error {
	if err := s.refreshLock.Acquire(ctx, 1); err != nil {
		return err
	}
	defer s.refreshLock.Release(1)
	if last := s.latest.Load(); last != nil && time.Since(last.At) < max(s.Config.GetRefreshInterval(), minIntervalFactor*last.duration) {
		return nil
	}
	return s.refreshSnapshot(ctx)
}

func (s *Service) refreshSnapshot(ctx context.Context) error {
	next := &Snapshot{At: time.Now(), Window: config.Duration(s.Config.GetWindow()), Agents: []*AgentStatus{}}
	if err := s.Ingester.AssembleTraces(ctx); err != nil {
		return err
	}
	if err := s.scanLock.Acquire(ctx, 1); err != nil {
		return err
	}
	defer s.scanLock.Release(1)
	startedAt := time.Now()
	agents, err := s.store.ListAgents(ctx)
	if err != nil {
		return err
	}
	for _, agent := range agents {
		health, err := assess.ComputeHealth(ctx, s.store, s.profiles.Get(agent.Name), agent, s.Config.GetWindow(), next.At)
		if err != nil {
			return err
		}
		incidents, err := s.alerts.UpdateIncidents(ctx, health, next.At.UnixMilli())
		if err != nil {
			return err
		}
		next.Agents = append(next.Agents, &AgentStatus{health, incidents})
	}
	next.Backlog, err = s.store.CountBacklog(ctx, startedAt.Add(-ingest.OpenTraceTimeout).UnixMilli())
	if err == nil {
		next.duration = time.Since(startedAt)
		s.latest.Store(next)
	}
	return err
}
