package ledgercodec

import (
	"io"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/parallel"
)

// Batch is a sink that buffers its output until Flush.
type Batch interface {
	evidence.Sink
	Flush() error
}

// batchJob is one chunk and the batch that receives its lines.
type batchJob struct {
	*Worker
	batch Batch
}

// Size implements [parallel.Sizer].
func (j *batchJob) Size() int { return len(j.chunk) }

// ScanInOrder decodes a ledger in parallel and preserves the line order of the output. A batch receives
// one chunk of consecutive lines, is flushed after all earlier chunks, and is then reused. newBatch
// and Flush are called on the calling goroutine.
func ScanInOrder(r io.Reader, name string, newBatch func() Batch) error {
	stream := NewStream(r, name)
	var idleJobs []*batchJob
	produce := func(yield func(*batchJob) error) error {
		for hasMore := true; hasMore; {
			if len(idleJobs) == 0 {
				batch := newBatch()
				idleJobs = append(idleJobs, &batchJob{stream.NewWorker(batch), batch})
			}
			job := idleJobs[len(idleJobs)-1]
			idleJobs = idleJobs[:len(idleJobs)-1]
			job.chunk, job.firstLine, hasMore = stream.readChunk(&job.buffer)
			if err := yield(job); err != nil {
				return err
			}
		}
		return nil
	}
	decode := func(job *batchJob) (*batchJob, error) { return job, job.decodeChunk() }
	flush := func(job *batchJob) error {
		idleJobs = append(idleJobs, job)
		err := job.batch.Flush()
		if err != nil {
			stream.recordError(err, job.firstLine)
		}
		return err
	}
	_ = parallel.Map(produce, decode, flush) // the stream has the same error, with its line number
	return stream.Err()
}
