//go:build !linux && !darwin

package integrity

import "io/fs"

// getInodeState returns zeros, so that only the size and the modification time are compared.
func getInodeState(fs.FileInfo) (inode uint64, changedAt int64) { return 0, 0 }
