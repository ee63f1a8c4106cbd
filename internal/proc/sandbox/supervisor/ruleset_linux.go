package supervisor

import (
	"fmt"
	"os"
	"path/filepath"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Landlock access rights. Listing a directory and creating a socket are not restricted: a right on a
// directory applies to everything beneath it, and both are needed in the directories above a protected path.
const (
	fileRights  = unix.LANDLOCK_ACCESS_FS_READ_FILE | unix.LANDLOCK_ACCESS_FS_WRITE_FILE | unix.LANDLOCK_ACCESS_FS_TRUNCATE
	writeRights = fileRights | unix.LANDLOCK_ACCESS_FS_REMOVE_DIR | unix.LANDLOCK_ACCESS_FS_REMOVE_FILE | unix.LANDLOCK_ACCESS_FS_REFER |
		unix.LANDLOCK_ACCESS_FS_MAKE_REG | unix.LANDLOCK_ACCESS_FS_MAKE_DIR | unix.LANDLOCK_ACCESS_FS_MAKE_SYM | unix.LANDLOCK_ACCESS_FS_MAKE_FIFO
)

var rightsByAccess = [...]uint64{AccessRead: unix.LANDLOCK_ACCESS_FS_READ_FILE, AccessWrite: writeRights}

// getRulesetAttributes returns what the running kernel can restrict.
func getRulesetAttributes() (*unix.LandlockRulesetAttr, error) {
	version, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, 0, 0, unix.LANDLOCK_CREATE_RULESET_VERSION)
	if errno != 0 {
		return nil, fmt.Errorf("landlock_create_ruleset: %w", errno)
	}
	if version < 2 { // version 1 forbids every rename between directories
		return nil, fmt.Errorf("the kernel has Landlock ABI %d, and 2 (Linux 5.19) is required", version)
	}
	attributes := &unix.LandlockRulesetAttr{Handled_access_fs: writeRights | unix.LANDLOCK_ACCESS_FS_MAKE_BLOCK | unix.LANDLOCK_ACCESS_FS_MAKE_CHAR}
	if version < 3 {
		attributes.Handled_access_fs &^= unix.LANDLOCK_ACCESS_FS_TRUNCATE
	}
	if version >= 6 {
		attributes.Scoped = unix.LANDLOCK_SCOPE_SIGNAL
	}
	return attributes, nil
}

// ruleTree is a set of rules, indexed by the directories above them.
type ruleTree struct {
	accessByPath map[string]Access
	// minAccessBeneath contains, for each directory above a rule, the lowest access of the rules beneath it.
	minAccessBeneath map[string]Access
}

func newRuleTree(rules []Rule) *ruleTree {
	tree := &ruleTree{accessByPath: map[string]Access{}, minAccessBeneath: map[string]Access{}}
	for _, rule := range rules {
		tree.accessByPath[rule.Path] = rule.Access
		for path := rule.Path; path != "/"; {
			path = filepath.Dir(path)
			if access, found := tree.minAccessBeneath[path]; !found || rule.Access < access {
				tree.minAccessBeneath[path] = rule.Access
			}
		}
	}
	return tree
}

// ListSplitDirectories returns the directories that rules leave writable although they contain a path that
// is not. Landlock can only grant, so it grants their present entries one by one, and nothing on them.
func ListSplitDirectories(rules []Rule) (directories []string) {
	tree := newRuleTree(rules)
	for directory, minAccess := range tree.minAccessBeneath {
		if minAccess < AccessWrite && tree.getAccess(directory) == AccessWrite {
			directories = append(directories, directory)
		}
	}
	return directories
}

func (t *ruleTree) getAccess(path string) Access {
	for ; ; path = filepath.Dir(path) {
		if access, found := t.accessByPath[path]; found || path == "/" {
			return access
		}
	}
}

// ruleset is a Landlock ruleset for one command.
type ruleset struct {
	fd            int
	handledRights uint64
	tree          *ruleTree
	// restrictedIDs contains the inodes of the rules that deny writing. Landlock grants by inode, so a hard
	// link to one must not be granted.
	restrictedIDs map[fileID]bool
}

// buildRuleset translates tree, and grants grantedPaths in addition. The caller closes its descriptor.
func buildRuleset(attributes *unix.LandlockRulesetAttr, tree *ruleTree, grantedPaths []string) (*ruleset, error) {
	fd, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, uintptr(unsafe.Pointer(attributes)), unsafe.Sizeof(*attributes), 0)
	if errno != 0 {
		return nil, fmt.Errorf("landlock_create_ruleset: %w", errno)
	}
	r := &ruleset{fd: int(fd), handledRights: attributes.Handled_access_fs, tree: tree, restrictedIDs: map[fileID]bool{}}
	for path, access := range tree.accessByPath {
		var stat unix.Stat_t
		if access < AccessWrite && unix.Lstat(path, &stat) == nil {
			r.restrictedIDs[getFileID(&stat)] = true
		}
	}
	for path, access := range tree.accessByPath {
		r.grantTree(unix.AT_FDCWD, path, path, access)
	}
	for _, path := range grantedPaths {
		r.grantTree(unix.AT_FDCWD, path, path, AccessWrite)
	}
	return r, nil
}

// grantTree grants access to everything beneath path that has no rule of its own. The file is opened as name
// in directoryFD. Errors are ignored, since a path that cannot be granted stays closed.
func (r *ruleset) grantTree(directoryFD int, name, path string, access Access) {
	minAccess, hasRulesBeneath := r.tree.minAccessBeneath[path]
	if !hasRulesBeneath || minAccess >= access {
		r.grantFile(directoryFD, name, access)
		return
	}
	r.grantFile(directoryFD, name, minAccess)
	r.grantEntries(path, access)
}

// grantEntries calls grantTree for each entry of the directory path that has no rule of its own.
func (r *ruleset) grantEntries(path string, access Access) {
	directory, err := os.Open(path)
	if err != nil {
		return
	}
	defer directory.Close()
	names, _ := directory.Readdirnames(-1)
	directoryFD := int(directory.Fd())
	for _, name := range names {
		entryPath := filepath.Join(path, name)
		if _, hasRule := r.tree.accessByPath[entryPath]; !hasRule {
			r.grantTree(directoryFD, name, entryPath, access)
		}
	}
}

func (r *ruleset) grantFile(directoryFD int, name string, access Access) {
	if access == AccessNone {
		return
	}
	fd, err := unix.Openat(directoryFD, name, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return
	}
	defer CloseFDs(fd)
	var stat unix.Stat_t
	if unix.Fstat(fd, &stat) != nil || access == AccessWrite && r.restrictedIDs[getFileID(&stat)] {
		return
	}
	rule := unix.LandlockPathBeneathAttr{Allowed_access: rightsByAccess[access] & r.handledRights, Parent_fd: int32(fd)}
	if stat.Mode&unix.S_IFMT != unix.S_IFDIR {
		rule.Allowed_access &= fileRights
	}
	_, _, _ = unix.Syscall6(unix.SYS_LANDLOCK_ADD_RULE, uintptr(r.fd), unix.LANDLOCK_RULE_PATH_BENEATH, uintptr(unsafe.Pointer(&rule)), 0, 0, 0)
}

// restrictThread applies the ruleset to the calling thread alone, and to the processes that it starts.
func (r *ruleset) restrictThread() error {
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return fmt.Errorf("PR_SET_NO_NEW_PRIVS: %w", err)
	}
	if _, _, errno := unix.Syscall(unix.SYS_LANDLOCK_RESTRICT_SELF, uintptr(r.fd), 0, 0); errno != 0 {
		return fmt.Errorf("landlock_restrict_self: %w", errno)
	}
	return nil
}
