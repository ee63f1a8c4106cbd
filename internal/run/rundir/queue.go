package rundir

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// queueRunIDFile contains the id under which a job queue has every unrecorded execution of the run.
// An unrecorded execution that is not in that queue did not start.
const queueRunIDFile = "queue-ticket"

// ReadQueueRunID returns the run's id in a job queue, or "" if no queue has executions of the run.
func (d *Directory) ReadQueueRunID() (string, error) {
	data, err := os.ReadFile(filepath.Join(d.Path, queueRunIDFile))
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	return strings.TrimSpace(string(data)), err
}

// WriteQueueRunID durably stores id.
func (d *Directory) WriteQueueRunID(id string) error {
	file, err := os.Create(filepath.Join(d.Path, queueRunIDFile))
	if err != nil {
		return err
	}
	_, err = file.WriteString(id + "\n")
	return errors.Join(err, file.Sync(), file.Close())
}

// RemoveQueueRunID removes the stored id.
func (d *Directory) RemoveQueueRunID() error { return os.Remove(filepath.Join(d.Path, queueRunIDFile)) }

// DetachFromQueue removes the stored id, if there is one. It fails if the queue has unrecorded executions.
func (d *Directory) DetachFromQueue() error {
	if id, err := d.ReadQueueRunID(); id == "" {
		return err
	}
	if len(d.ListUnrecorded()) > 0 {
		return d.NewOrphanedJobsError("some of the run's executions are in a queue, finished or running", "collect them with evigate run --resume --queue URL")
	}
	return d.RemoveQueueRunID()
}

// NewOrphanedJobsError returns the error for unrecorded executions in a queue that this process is not connected to.
func (d *Directory) NewOrphanedJobsError(cause, remedy string) error {
	return d.NewError(cause, remedy+"; if that queue no longer exists, stop its workers and delete "+
		filepath.Join(d.Path, queueRunIDFile)+", and they count as interrupted")
}
