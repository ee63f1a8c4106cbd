package calibrate

import (
	"bytes"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/bounds"
	"github.com/evigate/evigate/internal/config"
	"github.com/evigate/evigate/internal/problem"
)

// calibrationFile is the file of calibrations that later runs of a suite read.
type calibrationFile struct {
	Format       int                    `json:"format"`
	Calibrations []evidence.Calibration `json:"calibrations"`
}

// Load reads a calibration file. It returns nil if path does not exist.
func Load(path string) ([]evidence.Calibration, error) {
	content, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	var f calibrationFile
	err = json.Unmarshal(bytes.TrimPrefix(content, []byte("\uFEFF")), &f)
	if err != nil || f.Calibrations == nil {
		return nil, problem.AddLocation(problem.New("invalid calibration file", "remove it and run evigate calibrate, or name another file with calibration: in the suite"), path, 0)
	}
	err = bounds.CheckFormat(f.Format, evidence.Format)
	for i := 0; err == nil && i < len(f.Calibrations); i++ {
		err = f.Calibrations[i].Validate()
	}
	return f.Calibrations, problem.AddLocation(err, path, 0)
}

// Save adds calibrations to the file at path, replacing earlier ones of the same judges.
func Save(path string, calibrations []evidence.Calibration) error {
	saved, err := Load(path)
	if err != nil {
		return err
	}
	saved = slices.DeleteFunc(saved, func(old evidence.Calibration) bool {
		return slices.ContainsFunc(calibrations, func(c evidence.Calibration) bool { return c.Judge == old.Judge && c.Joint == old.Joint })
	})
	content, err := json.MarshalIndent(calibrationFile{evidence.Format, append(saved, calibrations...)}, "", "  ")
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return err
	}
	return config.ReplaceFile(path, append(content, '\n'))
}
