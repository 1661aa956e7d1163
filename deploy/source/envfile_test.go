package source

import (
	"maps"
	"os"
	"strings"
	"testing"
	"unicode/utf8"

	"torpor/internal/check"
)

func TestParseEnvFile_KeepsValuesExact(t *testing.T) {
	data, err := os.ReadFile("testdata/sample.env")
	check.OK(t, err)
	want := map[string]string{
		"DATABASE_URL": "postgres://shop:pa$$w0rd@db/shop?sslmode=require", "GREETING": "héllo \"you\"\nbye", "COLOUR": "#ff0000",
		"LITERAL": `a\nb $HOME`, "EMPTY": "", "KEY": "-----BEGIN-----\nabc==\n-----END-----", "SPACED": "two words",
	}
	for _, text := range []string{string(data), "\ufeff" + strings.ReplaceAll(string(data), "\n", "\r\n"), strings.ReplaceAll(strings.TrimSpace(string(data)), "\n", "\r")} {
		if got, err := ParseEnvFile([]byte(text)); err != nil || !maps.Equal(got, want) {
			t.Errorf("got %q, %v", got, err)
		}
	}
}

func TestParseEnvFile_NamesTheLineAndNeverTheValue(t *testing.T) {
	for text, want := range map[string]string{
		"A=1\nhunter2\n":        "line 2: expected NAME=VALUE",
		"\n\nA=\"hunter2\nB=1":  "line 3: the value of A has no closing quote",
		"A='hunter2' and more":  "line 1: the value of A goes on",
		"A=hunter2\xff":         "not UTF-8",
		"A=1\nhunter2/base64==": "line 2",
	} {
		if _, err := ParseEnvFile([]byte(text)); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q gave %v, want %q", text, err, want)
		}
	}
}

func FuzzParseEnvFile(f *testing.F) {
	for _, seed := range []string{"A=1", "export B='x\ny' # c\r\n", `C="\"\\"`, "=", "'\"$#\r\n"} {
		f.Add(seed)
	}
	quote := strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\r", `\r`)
	f.Fuzz(func(t *testing.T, text string) {
		_, _ = ParseEnvFile([]byte(text))
		if !utf8.ValidString(text) || strings.ContainsRune(text, 0) || len(text) > 1<<16 {
			return
		}
		got, err := ParseEnvFile([]byte(`A="` + quote.Replace(text) + "\"\r\nB=1"))
		if err != nil || !maps.Equal(got, map[string]string{"A": text, "B": "1"}) {
			t.Fatalf("%q came back as %q, %v", text, got, err)
		}
	})
}
