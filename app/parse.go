package app

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"strings"
	"time"

	"github.com/agnivade/levenshtein"
	"github.com/pelletier/go-toml/v2"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// ConfigFile is the name of a template's configuration.
const ConfigFile = "torpor.toml"

// MaxConfigSize bounds torpor.toml and files of variables.
const MaxConfigSize = 256 * KiB

// DecodeText reads a text file as editors save it: UTF-8, or what its byte order mark says.
func DecodeText(data []byte) ([]byte, error) {
	if Size(len(data)) > MaxConfigSize {
		return nil, fmt.Errorf("the file is larger than %s", MaxConfigSize)
	}
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	return []byte(lineEnds.Replace(string(text))), err
}

var lineEnds = strings.NewReplacer("\r\n", "\n", "\r", "\n")

// ParseConfig reads and validates torpor.toml. What the file leaves out stays zero, because
// an image's own settings come before the defaults.
func ParseConfig(data []byte) (Config, error) {
	c, err := decodeConfig(data)
	if err == nil {
		err = c.Validate()
	}
	if err != nil {
		return Config{}, Mark(ErrInvalid, fmt.Errorf("%s: %w", ConfigFile, err))
	}
	return c, nil
}

func decodeConfig(data []byte) (Config, error) {
	text, err := DecodeText(data)
	if err != nil {
		return Config{}, err
	}
	const unset = -1
	c := Config{Idle: Idle{Pause: unset, Hibernate: unset, Archive: unset}}
	if err := toml.NewDecoder(bytes.NewReader(text)).DisallowUnknownFields().Decode(&c); err != nil {
		return Config{}, explainTOML(err)
	}
	for _, step := range []*Duration{&c.Idle.Pause, &c.Idle.Hibernate, &c.Idle.Archive} {
		switch *step {
		case unset:
			*step = 0
		case 0: // "0s" means at once, while zero stands for the default
			*step = Duration(time.Millisecond)
		}
	}
	c.Name = strings.ToLower(strings.TrimSpace(c.Name))
	return c, nil
}

var wrongType = regexp.MustCompile(`^cannot (?:decode TOML|store) .* (?:type|into|in a) (\S+)$`)

func explainTOML(err error) error {
	if strict, ok := errors.AsType[*toml.StrictMissingError](err); ok {
		first := strict.Errors[0]
		line, _ := first.Position()
		return fmt.Errorf("line %d: %s", line, unknownKey(first.Key()))
	}
	decode, ok := errors.AsType[*toml.DecodeError](err)
	if !ok {
		return err
	}
	line, _ := decode.Position()
	message := strings.TrimPrefix(decode.Error(), "toml: ")
	key := strings.Join(decode.Key(), ".")
	if match := wrongType.FindStringSubmatch(message); match != nil && key != "" {
		return fmt.Errorf("line %d: %s must be %s", line, key, describeType(match[1], key))
	}
	return fmt.Errorf("line %d: %s", line, message)
}

func describeType(goType, key string) string {
	switch {
	case goType == "string":
		return "text, in quotes"
	case goType == "int":
		return "a whole number, without quotes"
	case goType == "bool":
		return "true or false, without quotes"
	case goType == "[]string" || goType == "app.Command":
		return `a list of text, like ["a", "b"]`
	case goType == "app.Size":
		return `a size in quotes, like "512MiB"`
	case goType == "app.Duration":
		return `a duration in quotes, like "30s"`
	case strings.HasPrefix(goType, "[]"):
		return "written as [[" + key + "]] tables"
	}
	return "written as a [" + key + "] table"
}

// unknownKey names the nearest known key. One in the same table wins a tie, but a key that
// is spelled right and only misplaced is the likelier mistake.
func unknownKey(key []string) string {
	written := strings.ToLower(strings.Join(key, "."))
	cut := strings.LastIndex(written, ".") + 1
	table, leaf := written[:cut], written[cut:]
	nearest, best := "", 0
	for _, known := range knownKeys(reflect.TypeFor[Config](), "") {
		cut := strings.LastIndex(known, ".") + 1
		distance := min(levenshtein.ComputeDistance(leaf, known[cut:]), levenshtein.ComputeDistance(written, known))
		if len(leaf) >= 3 && strings.HasPrefix(known[cut:], leaf) {
			distance = min(distance, 1)
		}
		distance *= 2
		if known[:cut] != table {
			distance += 3
		}
		if nearest == "" || distance < best {
			nearest, best = known, distance
		}
	}
	message := fmt.Sprintf("unknown key %q: did you mean %q?", strings.Join(key, "."), nearest)
	if table != "" && nearest == leaf {
		message += " It belongs above the first [table]."
	}
	return message
}

func knownKeys(t reflect.Type, table string) (keys []string) {
	for field := range t.Fields() {
		key, inner := table+field.Tag.Get("toml"), field.Type
		keys = append(keys, key)
		if inner.Kind() == reflect.Slice {
			inner = inner.Elem()
		}
		if inner.Kind() == reflect.Struct {
			keys = append(keys, knownKeys(inner, key+".")...)
		}
	}
	return keys
}

// UnmarshalText is ParseSize, but for a size of nothing, which would stand for the default.
func (s *Size) UnmarshalText(text []byte) (err error) {
	if *s, err = ParseSize(string(text)); err == nil && *s == 0 {
		return fmt.Errorf("%q is less than a byte: write it like \"512MiB\"", text)
	}
	return err
}

// UnmarshalJSON reads a number of bytes, or a size as text.
func (s *Size) UnmarshalJSON(data []byte) error {
	if text, quoted := bytes.CutPrefix(data, []byte(`"`)); quoted {
		return s.UnmarshalText(bytes.TrimSuffix(text, []byte(`"`)))
	}
	return json.Unmarshal(data, (*int64)(s))
}

// Shell is the command that runs a line of shell.
func Shell(line string) Command { return Command{"/bin/sh", "-c", line} }

// UnmarshalText reads a line of shell.
func (c *Command) UnmarshalText(text []byte) error {
	if len(bytes.TrimSpace(text)) == 0 {
		return errors.New("the command is empty")
	}
	*c = Shell(string(text))
	return nil
}

// UnmarshalJSON reads an argument list, which UnmarshalText alone would rule out.
func (c *Command) UnmarshalJSON(data []byte) error { return json.Unmarshal(data, (*[]string)(c)) }
