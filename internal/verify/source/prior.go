package source

import (
	"context"
	"database/sql"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/evigate/evigate/internal/rule"
	"github.com/evigate/evigate/internal/verify/snapshot"
	"github.com/evigate/evigate/internal/verify/source/database"
)

const maxSQLiteCopyBytes = 256 << 20

// priorReader returns the reading that a query would have returned before the agent started, or nil if that is unknown.
type priorReader func(ctx context.Context, eval EvalContext) *Reading

// PriorState preserves the state of shared destinations from before the agent, for queries whose
// arguments are unknown until the agent has exited. The zero value is empty.
type PriorState struct {
	readers      map[*Source]priorReader
	transactions map[*sql.DB]*database.Snapshot // nil after a failure
	copies       map[string]string              // the directory of each SQLite file's copy, by the file's path
}

// Preserve takes a snapshot of the destination of s, and reports whether that was possible.
func (p *PriorState) Preserve(ctx context.Context, eval EvalContext, s *Source) bool {
	if p.readers == nil {
		*p = PriorState{map[*Source]priorReader{}, map[*sql.DB]*database.Snapshot{}, map[string]string{}}
	}
	switch r := s.reader.(type) {
	case *fileReader:
		p.readers[s] = snapshotDirectory(r)
	case *sqlReader:
		if r.isSQLite() {
			p.readers[s] = p.snapshotSQLite(eval, r)
		} else if r.query.Text != "" { // a query of complete tables has no arguments, so it can run at once
			ctx, cancel := context.WithTimeout(ctx, s.Timeout)
			defer cancel()
			p.readers[s] = p.snapshotServer(ctx, r)
		}
	}
	return p.readers[s] != nil
}

// Query returns the reading of s at the time of [PriorState.Preserve], or nil if that is unknown.
func (p *PriorState) Query(ctx context.Context, eval EvalContext, s *Source) *Reading {
	if read := p.readers[s]; read != nil {
		return read(ctx, eval)
	}
	return nil
}

// Release ends the transactions and removes the copies. It is idempotent.
func (p *PriorState) Release() {
	for _, transaction := range p.transactions {
		if transaction != nil {
			transaction.Close()
		}
	}
	for _, directory := range p.copies {
		_ = os.RemoveAll(directory) // a temporary directory
	}
	*p = PriorState{}
}

// snapshotDirectory lists the root directory of r. A path whose first segment was not listed did not exist.
func snapshotDirectory(r *fileReader) priorReader {
	listedAt := time.Now()
	var names []string
	directory, err := os.Open(r.root)
	if err == nil {
		names, err = directory.Readdirnames(0)
		_ = directory.Close() // it was only read
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return func(ctx context.Context, eval EvalContext) *Reading {
		_, name, err := r.resolvePath(eval)
		if err != nil {
			return nil
		}
		first, _, isNested := strings.Cut(filepath.ToSlash(filepath.Clean(name)), "/")
		if !slices.ContainsFunc(names, func(listed string) bool { return strings.EqualFold(listed, first) }) {
			return &Reading{IsAbsent: true}
		}
		if reading := r.readIfOlder(ctx, eval, listedAt); reading != nil || !isNested || r.readsText {
			return reading
		}
		return &Reading{IsAbsent: true} // the file was written during the trial, and the query does not read its content
	}
}

// QueryOlderFile returns the reading of s if s is one file that was last modified before cutoff, and otherwise nil.
func (s *Source) QueryOlderFile(ctx context.Context, eval EvalContext, cutoff time.Time) *Reading {
	if file, ok := s.reader.(*fileReader); ok {
		return file.readIfOlder(ctx, eval, cutoff)
	}
	return nil
}

func (f *fileReader) readIfOlder(ctx context.Context, eval EvalContext, cutoff time.Time) *Reading {
	directory, name, err := f.resolvePath(eval)
	if err != nil {
		return nil
	}
	if info, err := os.Stat(filepath.Join(directory, name)); err != nil || !info.ModTime().Before(cutoff) {
		return nil
	}
	reading, _ := f.read(ctx, eval) // nil after an error
	return reading
}

// snapshotSQLite copies the database of r. A read transaction would block the agent's writes.
func (p *PriorState) snapshotSQLite(eval EvalContext, r *sqlReader) priorReader {
	directory, name, err := r.file.resolvePath(eval)
	if err != nil {
		return nil
	}
	path := filepath.Join(directory, name)
	if p.copies[path] == "" {
		copyDirectory, err := os.MkdirTemp("", "evigate-before-")
		if err != nil {
			return nil
		}
		for _, suffix := range []string{"", "-wal"} {
			info, err := os.Stat(path + suffix)
			if errors.Is(err, fs.ErrNotExist) {
				continue
			}
			if err != nil || info.Size() > maxSQLiteCopyBytes || snapshot.CopyFile(path+suffix, filepath.Join(copyDirectory, name+suffix)) != nil {
				_ = os.RemoveAll(copyDirectory) // a temporary directory
				return nil
			}
		}
		p.copies[path] = copyDirectory
	}
	copyReader := *r
	copyReader.file.root = p.copies[path]
	return func(ctx context.Context, eval EvalContext) *Reading {
		reading, err := copyReader.read(ctx, eval)
		if IsNotCreated(err) {
			return &Reading{IsAbsent: true}
		}
		return reading
	}
}

// snapshotServer begins one transaction for each server.
func (p *PriorState) snapshotServer(ctx context.Context, r *sqlReader) priorReader {
	transaction, isAttempted := p.transactions[r.pool]
	if !isAttempted {
		transaction, _ = r.query.BeginSnapshot(ctx, r.pool) // nil after an error
		p.transactions[r.pool] = transaction
	}
	if transaction == nil {
		return nil
	}
	return func(ctx context.Context, eval EvalContext) *Reading {
		args, err := r.evaluateArgs(eval)
		if err != nil {
			return nil
		}
		rows, err := transaction.Run(ctx, &r.query, args)
		if err != nil {
			return nil
		}
		return &Reading{Rows: rows}
	}
}

// ListInputFiles returns the paths in eval.Workspace that a query of s may read for any tool call.
func (s *Source) ListInputFiles(ctx context.Context, eval EvalContext) ([]string, error) {
	tree := &treeReader{include: []string{"**"}} // a command may read any file
	var file *pathTemplate
	switch r := s.reader.(type) {
	case *treeReader:
		tree = r
	case *sqlReader:
		file = &r.file
	case *fileReader:
		file = &r.pathTemplate
	}
	if file != nil {
		if _, name, err := file.resolvePath(eval); err == nil && !file.Uses(append(rule.ListLateVariables(), "call")...) {
			return []string{name, name + "-wal"}, nil
		}
		tree.include = []string{file.pattern}
	}
	reading, err := tree.read(ctx, eval)
	return slices.Collect(maps.Keys(reading.Files)), err
}
