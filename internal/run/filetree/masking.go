package filetree

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/evigate/evigate/internal/secret"
)

// walkTextFiles calls visit with the content of each text file under directory of at most MaxCachedBytes.
func walkTextFiles(directory string, visit func(name, text string) error) error {
	return filepath.WalkDir(directory, func(name string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		if info, err := entry.Info(); err != nil || info.Size() > MaxCachedBytes {
			return err
		}
		data, err := os.ReadFile(name)
		if text := string(data); err == nil && !strings.Contains(text, "\x00") {
			return visit(name, text)
		}
		return err
	})
}

// MaskFiles masks the known secrets in the text files under directory. Masking would corrupt a binary file.
func MaskFiles(directory string, masker *secret.Masker) error {
	return walkTextFiles(directory, func(name, text string) error {
		if !masker.ContainsKnownValue(text) {
			return nil
		}
		return os.WriteFile(name, []byte(masker.MaskFile(text)), 0o600)
	})
}

// HasMaskedFile reports whether a secret was masked under directory, other than in a credential file such as .env.
func HasMaskedFile(directory string) (found bool) {
	_ = walkTextFiles(directory, func(name, text string) error { // the checks report a file that cannot be read
		found = secret.ContainsMask(text) && !IsCredentialFile(filepath.ToSlash(name))
		if found {
			return fs.SkipAll
		}
		return nil
	})
	return found
}
