package supervisor

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// fileID identifies an inode.
type fileID struct{ device, inode uint64 }

func getFileID(stat *unix.Stat_t) fileID { return fileID{uint64(stat.Dev), stat.Ino} } //nolint:unconvert // Dev has 32 bits on some architectures

// maskedDirectory is a directory that an empty, read-only tmpfs covers.
type maskedDirectory struct {
	// originalFD is the covered directory, and maskFD a writable view of the tmpfs for creating mount points.
	originalFD, maskFD int
}

// temporaryMount is a mount that lasts for one command.
type temporaryMount struct {
	target string
	// maskFD and relativePath locate the mount point if it was created in a mask.
	maskFD       int
	relativePath string
}

// mountTable enforces rules by mounting over their paths.
type mountTable struct {
	masks map[string]maskedDirectory
	// visibleIDs contains, for each applied rule, the inode that its path shows while it is in force.
	visibleIDs      map[string]fileID
	temporaryMounts []temporaryMount
}

func newMountTable() *mountTable {
	return &mountTable{masks: map[string]maskedDirectory{}, visibleIDs: map[string]fileID{}}
}

// applyRule mounts over rule.Path, unless the rule is in force or the path does not exist.
func (t *mountTable) applyRule(rule Rule) error {
	var stat unix.Stat_t
	exists := unix.Lstat(rule.Path, &stat) == nil
	if exists && t.visibleIDs[rule.Path] == getFileID(&stat) {
		return nil
	}
	var err error
	switch {
	case rule.Access != AccessNone:
		_, err = t.bindPath(rule.Path, rule.Path, rule.Access)
	case !exists:
		return nil
	case stat.Mode&unix.S_IFMT == unix.S_IFDIR:
		err = t.maskDirectory(rule.Path)
	default:
		// Opening a device on a nodev mount fails with EACCES, even for root.
		err = bindMount(unix.AT_FDCWD, "/dev/null", rule.Path, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_NODEV | unix.MOUNT_ATTR_RDONLY})
	}
	if err != nil && !errors.Is(err, unix.ENOENT) {
		return fmt.Errorf("mounting over %s: %w", rule.Path, err)
	}
	if unix.Lstat(rule.Path, &stat) == nil {
		t.visibleIDs[rule.Path] = getFileID(&stat)
	}
	return nil
}

func (t *mountTable) maskDirectory(path string) (err error) {
	var mask maskedDirectory
	mask.originalFD, err = unix.Open(path, unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	if err := unix.Mount("evigate", path, "tmpfs", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, "mode=0555"); err != nil {
		return err
	}
	mask.maskFD, err = unix.OpenTree(unix.AT_FDCWD, path, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	if err != nil {
		return err
	}
	t.masks[path] = mask
	return unix.MountSetattr(unix.AT_FDCWD, path, 0, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY})
}

// findMask returns the innermost masked directory above path, and path relative to it. If there is none, it
// returns AT_FDCWD as both descriptors, and path unchanged.
func (t *mountTable) findMask(path string) (maskedDirectory, string) {
	for directory := filepath.Dir(path); directory != "/"; directory = filepath.Dir(directory) {
		if mask, found := t.masks[directory]; found {
			return mask, strings.TrimPrefix(path, directory+"/")
		}
	}
	return maskedDirectory{unix.AT_FDCWD, unix.AT_FDCWD}, path
}

// bindPath makes the unmasked content of source visible at target with the given access.
func (t *mountTable) bindPath(source, target string, access Access) (temporaryMount, error) {
	sourceMask, sourcePath := t.findMask(source)
	targetMask, targetPath := t.findMask(target)
	mount := temporaryMount{target: target}
	var stat unix.Stat_t
	if err := unix.Fstatat(sourceMask.originalFD, sourcePath, &stat, unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return mount, err
	}
	if stat.Mode&unix.S_IFMT == unix.S_IFLNK { // a command may have replaced its own path with a link to a masked one
		return mount, unix.ELOOP
	}
	if targetMask.maskFD != unix.AT_FDCWD {
		mount.maskFD, mount.relativePath = targetMask.maskFD, targetPath
		if err := createMountPoint(targetMask.maskFD, targetPath, stat.Mode&unix.S_IFMT == unix.S_IFDIR); err != nil {
			return mount, err
		}
	}
	attributes := &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY}
	if access == AccessWrite {
		attributes = &unix.MountAttr{Attr_clr: unix.MOUNT_ATTR_RDONLY}
	}
	return mount, bindMount(sourceMask.originalFD, sourcePath, target, attributes)
}

// bindTemporarily makes source writable at target until removeTemporaryMounts is called.
func (t *mountTable) bindTemporarily(source, target string) error {
	mount, err := t.bindPath(source, target, AccessWrite)
	if err != nil {
		return fmt.Errorf("mounting %s in the sandbox: %w", source, err)
	}
	t.temporaryMounts = append(t.temporaryMounts, mount)
	return nil
}

func (t *mountTable) removeTemporaryMounts() error {
	for _, mount := range slices.Backward(t.temporaryMounts) {
		// The kernel has removed the mount itself if its mount point was deleted outside the namespace.
		if err := unix.Unmount(mount.target, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW); err != nil && (mount.relativePath != "" || !errors.Is(err, unix.ENOENT)) {
			return fmt.Errorf("unmounting %s: %w", mount.target, err)
		}
		if mount.relativePath != "" && unix.Unlinkat(mount.maskFD, mount.relativePath, unix.AT_REMOVEDIR) != nil {
			_ = unix.Unlinkat(mount.maskFD, mount.relativePath, 0) // a remaining mount point is empty
		}
	}
	t.temporaryMounts = t.temporaryMounts[:0]
	return nil
}

// createMountPoint creates relativePath and its parents in directoryFD, unless they exist.
func createMountPoint(directoryFD int, relativePath string, isDirectory bool) (err error) {
	if isDirectory {
		err = unix.Mkdirat(directoryFD, relativePath, 0o555)
	} else {
		err = unix.Mknodat(directoryFD, relativePath, unix.S_IFREG, 0)
	}
	parent := filepath.Dir(relativePath)
	switch {
	case errors.Is(err, unix.EEXIST):
		return nil
	case !errors.Is(err, unix.ENOENT) || parent == ".":
		return err
	}
	if err := createMountPoint(directoryFD, parent, true); err != nil {
		return err
	}
	return createMountPoint(directoryFD, relativePath, isDirectory)
}

// bindMount mounts a copy of source, which is relative to directoryFD, at target.
func bindMount(directoryFD int, source, target string, attributes *unix.MountAttr) error {
	treeFD, err := unix.OpenTree(directoryFD, source, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_RECURSIVE|unix.AT_SYMLINK_NOFOLLOW)
	if err != nil {
		return err
	}
	defer CloseFDs(treeFD)
	flags := uint(unix.AT_EMPTY_PATH)
	if attributes.Attr_set != 0 { // a restriction covers submounts, while a grant must leave their masks read-only
		flags |= unix.AT_RECURSIVE
	}
	if err := unix.MountSetattr(treeFD, "", flags, attributes); err != nil {
		return err
	}
	return unix.MoveMount(treeFD, "", unix.AT_FDCWD, target, unix.MOVE_MOUNT_F_EMPTY_PATH)
}
