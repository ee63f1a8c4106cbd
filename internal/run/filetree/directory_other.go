//go:build !linux

package filetree

// MarkTopDirectory has an effect only on Linux.
func MarkTopDirectory(string) {}

func removeFlatDirectory(string) bool { return false }
