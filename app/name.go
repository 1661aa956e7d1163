package app

import (
	"fmt"
	"regexp"
	"strings"
)

// MaxName is the length of the longest name, which is that of a DNS label.
const MaxName = 63

var (
	label    = regexp.MustCompile(`^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$`)
	notLabel = regexp.MustCompile(`[^a-z0-9]+`)
)

// CheckName says why an app cannot have this name, which is part of its host name.
func CheckName(name string) error {
	if name == "torpor" {
		return Mark(ErrInvalid, fmt.Errorf("the name %q is the dashboard's: choose another with --name", name))
	}
	return checkLabel(name)
}

func checkLabel(name string) error {
	if label.MatchString(name) {
		return nil
	}
	example := Slug(name, MaxName)
	if example == "" {
		example = "my-app"
	}
	return Mark(ErrInvalid, fmt.Errorf(
		"%.80q is not a valid name: use up to %d lower-case letters, digits and inner hyphens, like %q", name, MaxName, example))
}

// Slug makes the nearest valid name of at most limit bytes. It is empty if nothing is left.
func Slug(text string, limit int) string {
	slug := strings.Trim(notLabel.ReplaceAllString(strings.ToLower(text), "-"), "-")
	return strings.TrimRight(slug[:min(len(slug), limit)], "-")
}
