package rootfs

import (
	"fmt"
	"strconv"
	"strings"
)

const (
	passwdFile = "/etc/passwd"
	groupFile  = "/etc/group"
)

// Owner is a user and a group.
type Owner struct{ UID, GID int }

// Owner resolves USER[:GROUP], by name or number, as Docker does. Nothing means root.
func (t *Tree) Owner(spec string) (Owner, error) {
	user, group, _ := strings.Cut(spec, ":")
	if user == "" {
		user = "0"
	}
	var owner Owner
	if row := t.findRow(passwdFile, user); len(row) > 3 {
		user = row[2]
		owner.GID, _ = strconv.Atoi(row[3])
	}
	var err error
	if owner.UID, err = parseID(user); err == nil && group != "" {
		if row := t.findRow(groupFile, group); row != nil {
			group = row[2]
		}
		owner.GID, err = parseID(group)
	}
	if err != nil {
		return Owner{}, fmt.Errorf("the user or group %q is not in its %s or %s: name one that is, or give numbers", spec, passwdFile, groupFile)
	}
	return owner, nil
}

func parseID(text string) (int, error) {
	id, err := strconv.ParseUint(text, 10, 31)
	return int(id), err
}

// findRow returns the fields of the line that has key as its name or number.
func (t *Tree) findRow(file, key string) []string {
	if n := t.lookup(file); n != nil {
		for line := range strings.Lines(string(n.Text)) {
			if row := strings.Split(strings.TrimSpace(line), ":"); len(row) > 2 && (row[0] == key || row[2] == key) {
				return row
			}
		}
	}
	return nil
}
