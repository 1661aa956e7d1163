package source

import (
	"path"
	"strings"
)

// rule is one line of a .gitignore.
type rule struct {
	segments []string // of the whole path from the top; "**" stands for any number
	negated  bool
	dirOnly  bool
}

type rules []rule

// parseRules reads the patterns of an ignore file that is in the directory dir.
func parseRules(dir []string, lines ...string) (parsed rules) {
	for _, line := range lines {
		if trimmed := strings.TrimRight(line, " "); strings.HasSuffix(trimmed, `\`) && trimmed != line {
			line = trimmed + " "
		} else {
			line = trimmed
		}
		if line == "" || line[0] == '#' {
			continue
		}
		var r rule
		line, r.negated = strings.CutPrefix(line, "!")
		line, r.dirOnly = strings.CutSuffix(line, "/")
		if !strings.Contains(line, "/") {
			line = "**/" + line
		}
		for _, name := range dir {
			r.segments = append(r.segments, literal(name))
		}
		r.segments = append(r.segments, strings.Split(strings.ReplaceAll(strings.TrimPrefix(line, "/"), "[!", "[^"), "/")...)
		if r.segments[len(r.segments)-1] == "**" {
			r.segments = append(r.segments, "*") // what is inside, and not the directory itself
		}
		parsed = append(parsed, r)
	}
	return parsed
}

// literal is the pattern that matches only name.
var literal = strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`).Replace

// match reports whether the last rule that matches the path is not a negation.
func (rs rules) match(name []string, isDir bool) bool {
	for i := len(rs) - 1; i >= 0; i-- {
		if (isDir || !rs[i].dirOnly) && matchSegments(rs[i].segments, name) {
			return !rs[i].negated
		}
	}
	return false
}

// leadInto reports whether a rule spells out the way into a directory.
func (rs rules) leadInto(dir []string) bool {
	for _, r := range rs {
		for i, segment := range r.segments {
			if i == len(dir) || segment == "**" && i > 0 {
				return true
			}
			if segment == "**" || !matchSegment(segment, dir[i]) {
				break
			}
		}
	}
	return false
}

// matchSegments backtracks only to the last "**", so no pattern takes exponential time.
func matchSegments(pattern, name []string) bool {
	if !matchSegment(pattern[len(pattern)-1], name[len(name)-1]) {
		return false
	}
	p, star, resume := 0, -1, 0
	for n := 0; n < len(name); {
		switch {
		case p < len(pattern) && pattern[p] == "**":
			star, resume = p, n
			p++
		case p < len(pattern) && matchSegment(pattern[p], name[n]):
			p, n = p+1, n+1
		case star >= 0:
			resume++
			p, n = star+1, resume
		default:
			return false
		}
	}
	return p == len(pattern)
}

func matchSegment(pattern, name string) bool {
	matched, _ := path.Match(pattern, name) // as in git, a malformed pattern matches nothing
	return matched
}
