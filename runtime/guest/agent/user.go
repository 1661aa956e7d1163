package agent

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// user is who a process runs as.
type user struct {
	uid, gid uint32
	groups   []uint32
	home     string
}

// account is a line of /etc/passwd or /etc/group.
type account struct {
	name   string
	id     uint32
	fields []string
}

func parseID(s string) (uint32, bool) {
	id, err := strconv.ParseUint(s, 10, 31)
	return uint32(id), err == nil
}

// parseAccounts skips the lines that it cannot read, as the C library does.
func parseAccounts(file string) (accounts []account) {
	const fieldsUsed = 6
	for line := range strings.Lines(file) {
		fields := append(strings.Split(strings.TrimSpace(line), ":"), make([]string, fieldsUsed)...)
		if id, ok := parseID(fields[2]); ok && !strings.HasPrefix(fields[0], "#") {
			accounts = append(accounts, account{fields[0], id, fields})
		}
	}
	return accounts
}

// findAccount looks up a name or number. A number, or root, needs no line: it then has no fields.
func findAccount(accounts []account, key string) (account, bool) {
	id, numeric := parseID(key)
	for _, a := range accounts {
		if (numeric && a.id == id) || (!numeric && a.name == key) {
			return a, true
		}
	}
	if numeric {
		return account{id: id}, true
	}
	return account{}, key == "root"
}

// findUser reads "user[:group]" as Docker does, given the text of /etc/passwd and /etc/group.
func findUser(spec, passwd, group string) (user, error) {
	name, groupName, _ := strings.Cut(spec, ":")
	found, ok := findAccount(parseAccounts(passwd), cmp.Or(name, "0"))
	if !ok {
		return user{}, fmt.Errorf("there is no user %q in the image's /etc/passwd", name)
	}
	u := user{uid: found.id, home: "/"}
	if found.fields != nil {
		u.gid, _ = parseID(found.fields[3])
		u.home = cmp.Or(found.fields[5], "/")
	}
	groups := parseAccounts(group)
	if groupName != "" {
		g, ok := findAccount(groups, groupName)
		if !ok {
			return user{}, fmt.Errorf("there is no group %q in the image's /etc/group", groupName)
		}
		u.gid, groups = g.id, nil
	}
	u.groups = []uint32{u.gid}
	for _, g := range groups {
		if found.name != "" && g.id != u.gid && slices.Contains(strings.Split(g.fields[3], ","), found.name) {
			u.groups = append(u.groups, g.id)
		}
	}
	return u, nil
}
