// Package parallel implements an ordered parallel map with bounded memory.
package parallel

import (
	"cmp"
	"runtime"
	"sync"
)

// Limits on the inputs that were yielded and whose outputs are not yet consumed.
const (
	maxPendingPerWorker = 4
	maxPendingBytes     = 8 << 20 // a single larger input is processed alone
)

// Producer calls yield with each input, and returns the first error of its own or of yield.
type Producer[T any] func(yield func(T) error) error

// Sizer is an input that reports its size in bytes, which [Map] counts against its memory limit.
type Sizer interface{ Size() int }

// FromSlice returns a Producer of the elements of items.
func FromSlice[T any](items []T) Producer[T] {
	return func(yield func(T) error) error {
		for _, item := range items {
			if err := yield(item); err != nil {
				return err
			}
		}
		return nil
	}
}

type job[In, Out any] struct {
	input  In
	output Out
	err    error
	size   int
	done   sync.WaitGroup
}

// Map calls transform with each input of produce on up to GOMAXPROCS goroutines, and passes the
// outputs to consume in input order. produce and consume run on the calling goroutine. Map stops at
// the first error in input order, and returns after all of its goroutines have exited.
func Map[In, Out any](produce Producer[In], transform func(In) (Out, error), consume func(Out) error) error {
	maxWorkers := runtime.GOMAXPROCS(0)
	jobs := make(chan *job[In, Out], maxPendingPerWorker*maxWorkers)
	pending := make(chan *job[In, Out], cap(jobs))
	var workers sync.WaitGroup
	defer workers.Wait()
	defer close(jobs)
	runWorker := func() {
		for j := range jobs {
			j.output, j.err = transform(j.input)
			j.done.Done()
		}
	}

	var firstErr error
	workerCount, pendingBytes := 0, 0
	consumeOldest := func() {
		j := <-pending
		j.done.Wait()
		pendingBytes -= j.size
		firstErr = j.err
		if firstErr == nil {
			firstErr = consume(j.output)
		}
	}
	produceErr := produce(func(input In) error {
		j := &job[In, Out]{input: input}
		if sizer, ok := any(input).(Sizer); ok {
			j.size = sizer.Size()
		}
		pendingBytes += j.size
		for firstErr == nil && (len(pending) == cap(pending) || len(pending) > 0 && pendingBytes > maxPendingBytes) {
			consumeOldest()
		}
		if firstErr != nil {
			return firstErr
		}
		if workerCount < maxWorkers {
			workerCount++
			workers.Go(runWorker)
		}
		j.done.Add(1)
		pending <- j
		jobs <- j
		return nil
	})
	for firstErr == nil && len(pending) > 0 {
		consumeOldest()
	}
	return cmp.Or(firstErr, produceErr)
}
