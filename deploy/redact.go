package deploy

import (
	"bytes"
	"io"
	"slices"
	"strings"
)

// redactor hides secrets in a stream, however the writes cut it up.
type redactor struct {
	w       io.Writer
	secrets []string // longest first
	held    []byte   // may be the start of a secret
}

func newRedactor(w io.Writer, secrets map[string]string) *redactor {
	const shortest = 4 // hiding "1" would only garble the output
	r := &redactor{w: w}
	for _, value := range secrets {
		for _, part := range append(strings.Split(value, "\n"), value) {
			if part = strings.TrimSpace(part); len(part) >= shortest {
				r.secrets = append(r.secrets, part)
			}
		}
	}
	slices.SortFunc(r.secrets, func(a, b string) int { return len(b) - len(a) })
	return r
}

func (r *redactor) Write(p []byte) (int, error) {
	r.held = append(r.held, p...)
	return len(p), r.drain(false)
}

// Flush writes what was held back.
func (r *redactor) Flush() error { return r.drain(true) }

func (r *redactor) drain(final bool) error {
	var shown bytes.Buffer
	text := string(r.held)
scan:
	for text != "" {
		for _, secret := range r.secrets {
			if rest, found := strings.CutPrefix(text, secret); found {
				shown.WriteString("***")
				text = rest
				continue scan
			}
			if !final && strings.HasPrefix(secret, text) {
				break scan
			}
		}
		shown.WriteByte(text[0])
		text = text[1:]
	}
	r.held = append(r.held[:0], text...)
	_, err := shown.WriteTo(r.w)
	return err
}
