package source

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"unicode/utf8"

	"torpor/app"
)

// ParseEnvFile reads a .env file. Nothing is expanded: a $ stays a $. Quoted values may span
// lines; in double quotes, \n, \r, \t, \", \$ and \\ are escapes. Errors never show a value.
func ParseEnvFile(data []byte) (map[string]string, error) {
	decoded, err := app.DecodeText(data)
	if err != nil {
		return nil, app.Mark(app.ErrInvalid, err)
	}
	text := string(decoded)
	env := map[string]string{}
	for rest := text; ; {
		if rest = strings.TrimLeft(rest, " \t\n"); rest == "" {
			return env, app.CheckEnv(env)
		}
		if rest[0] == '#' {
			_, rest, _ = strings.Cut(rest, "\n")
			continue
		}
		name, value, after, err := cutAssignment(rest)
		if err != nil {
			line := 1 + strings.Count(text[:len(text)-len(rest)], "\n")
			return nil, app.Mark(app.ErrInvalid, fmt.Errorf("line %d: %w", line, err))
		}
		env[name], rest = value, after
	}
}

var comment = regexp.MustCompile(`[\t\pZ]+#.*`)

func cutAssignment(text string) (name, value, rest string, err error) {
	line, rest, _ := strings.Cut(text, "\n")
	left, right, found := strings.Cut(line, "=")
	words := strings.Fields(left)
	if len(words) == 2 && words[0] == "export" {
		words = words[1:]
	}
	if !found || len(words) != 1 || app.CheckEnv(map[string]string{words[0]: ""}) != nil {
		return "", "", "", errors.New("expected NAME=VALUE: put a value of several lines in quotes, and start a comment with #")
	}
	name = words[0]
	if quoted := strings.TrimLeft(right, " \t"); quoted != "" && strings.ContainsRune("\"'`", rune(quoted[0])) {
		value, rest, err = cutQuoted(text[len(line)-len(quoted):])
	} else {
		value = strings.Trim(comment.ReplaceAllString(right, ""), " \t")
	}
	if err == nil && !utf8.ValidString(value) {
		err = errors.New("is not UTF-8: save the file in that encoding")
	}
	if err != nil {
		return "", "", "", fmt.Errorf("the value of %s %w", name, err)
	}
	return name, value, rest, nil
}

var escapes = map[byte]byte{'n': '\n', 'r': '\r', 't': '\t', '"': '"', '$': '$', '\\': '\\'}

// cutQuoted reads the quoted value that text starts with, and the rest of its last line.
func cutQuoted(text string) (value, rest string, err error) {
	var out []byte
	for i := 1; i < len(text); i++ {
		c := text[i]
		if c == text[0] {
			tail, rest, _ := strings.Cut(text[i+1:], "\n")
			if tail = strings.TrimSpace(tail); tail != "" && tail[0] != '#' {
				return "", "", errors.New("goes on after its closing quote: use the other kind of quotes around it")
			}
			return string(out), rest, nil
		}
		if c == '\\' && text[0] == '"' && i+1 < len(text) && escapes[text[i+1]] != 0 {
			i++
			c = escapes[text[i]]
		}
		out = append(out, c)
	}
	return "", "", errors.New("has no closing quote")
}
