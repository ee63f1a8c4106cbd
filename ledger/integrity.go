package ledger

import (
	"hash/maphash"
	"io"
	"os"
)

// contentDigest is the size and hash of a ledger's content. Its random seed never leaves this process.
type contentDigest struct {
	hash maphash.Hash
	size int64
}

func (d *contentDigest) addBytes(data []byte) {
	_, _ = d.hash.Write(data) // it never fails
	d.size += int64(len(data))
}

func (d *contentDigest) addFile(path string, maxBytes int64) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	n, err := io.Copy(&d.hash, io.LimitReader(file, maxBytes))
	d.size += n
	return err
}

// IsIntact reports whether the ledger's path still names the file that [Open] opened, and that file contains
// exactly its content at that time and what w has written since. It reads the whole file.
func (w *Writer) IsIntact() bool {
	var actual contentDigest
	w.mu.Lock()
	actual.hash.SetSeed(w.content.hash.Seed())
	expectedSize, expectedHash := w.content.size, w.content.hash.Sum64()
	opened, openedErr := w.file.Stat()
	named, namedErr := os.Stat(w.file.Name())
	w.mu.Unlock()
	return openedErr == nil && namedErr == nil && os.SameFile(opened, named) && named.Size() == expectedSize &&
		actual.addFile(w.file.Name(), expectedSize) == nil && actual.hash.Sum64() == expectedHash
}
