//go:build !linux

package events

import "os"

func (f *logFile) acquireLease(*os.File) bool { return false }

func (f *logFile) releaseLease() {}
