package app

import (
	"encoding/json"
	"errors"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"
)

func sample(t testing.TB) string {
	data, err := os.ReadFile("testdata/torpor.toml")
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func mustParse(t *testing.T, text string) Config {
	t.Helper()
	c, err := ParseConfig([]byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func TestParseConfig_ReadsEveryKindOfValue(t *testing.T) {
	want := Config{
		Name: "shop", Image: "node:22-slim", Build: []string{"npm ci"}, BuildMemory: 2 * GiB, Release: "npm run migrate",
		Command: Command{"node", "server.js"}, Port: 3000, Memory: 512 * MiB, CPUs: 2,
		Env:      map[string]string{"GREETING": "héllo # $HOME"},
		Health:   Health{"/healthz", Duration(time.Minute)},
		Idle:     Idle{Pause: Duration(10 * time.Second), Archive: Never},
		Volumes:  []Volume{{Name: "data", Path: "/data"}},
		Services: []Service{{Name: "db", Image: "postgres:17", Command: Command{"/bin/sh", "-c", "exec postgres"}, Port: 5432}},
		Cron:     []Cron{{"0 3 * * *", "node cleanup.js"}},
		Preview:  PreviewConfig{map[string]string{"PAYMENTS": "sandbox"}},
	}
	text := sample(t)
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
	for form, saved := range map[string]string{
		"plain":       text,
		"BOM, CRLF":   "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n"),
		"UTF-16":      utf16,
		"letter case": strings.NewReplacer("[health]", "[Health]", "memory =", "MEMORY =", "MiB", "mib", "never", "Never", `"shop"`, `"Shop"`).Replace(text),
	} {
		if got := mustParse(t, saved); !reflect.DeepEqual(got, want) {
			t.Errorf("%s:\n got %+v\nwant %+v", form, got, want)
		}
	}
}

func TestParseConfig_ErrorsNameTheCauseAndTheFix(t *testing.T) {
	for text, want := range map[string]string{
		"port = 1\n\nmemroy = \"1GiB\"":              `line 3: unknown key "memroy": did you mean "memory"?`,
		"[idle]\nhibernat = \"1m\"":                  `line 2: unknown key "idle.hibernat": did you mean "idle.hibernate"?`,
		"[helth]\npath = \"/\"":                      `line 1: unknown key "helth": did you mean "health"?`,
		"[health]\nport = 80":                        `did you mean "port"? It belongs above`,
		"[[services]]\nname = \"a\"\nimgae = \"b\"":  `line 3: unknown key "services.imgae": did you mean "services.image"?`,
		"pause = \"1s\"":                             `did you mean "idle.pause"?`,
		"port = \"80\"":                              "line 1: port must be a whole number",
		"[env]\nWORKERS = 4":                         "line 2: env.WORKERS must be text, in quotes",
		"packages = \"nodejs\"":                      "packages must be a list",
		"memory = \"lots\"":                          `line 1: "lots" is not a size`,
		"memory = 512":                               "memory is 512 B: it must be from 80 MiB",
		"memory = 0.5":                               "less than a byte",
		"[idle]\npause = 30":                         "idle.pause needs a unit",
		"name = \"my shop\"":                         `like "my-shop"`,
		"name = \"torpor\"":                          "dashboard",
		"name = shop":                                "line 1",
		"image = \"a\"\npackages = [\"bb\"]":         "exclude each other",
		"packages = [\"--customize-hook=x\"]":        "not the name of a Debian package",
		"dockerfile = \"../Dockerfile\"":             "inside the template",
		"port = 70000":                               "from 1 to 65535",
		"[[volumes]]\nname = \"a\"\npath = \"data\"": `like "/data"`,
		"[[volumes]]\nname = \"../a\"\npath=\"/a\"":  "not a valid name",
		"[[services]]\nname = \"db\"":                "needs a command or an image",
		"[[cron]]\nschedule = \"TZ=UTC\"":            "only a time zone",
		"[[answers]]\nstatus = 200":                  "every request",
		strings.Repeat("#", 1<<20):                   "larger than",
	} {
		if _, err := ParseConfig([]byte(text)); !errors.Is(err, ErrInvalid) || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40q gave %v, want %q", text, err, want)
		}
	}
}

func TestApplyDefaults(t *testing.T) {
	c := mustParse(t, "memory = \"300MB\"\n[idle]\npause = \"10m\"\narchive = \"0s\"\n[[volumes]]\nname = \"a\"\npath = \"/a\"")
	c.ApplyDefaults()
	want := Config{
		Port: 8080, CPUs: 1, Workdir: "/app", Memory: 288 * MiB, BuildMemory: 2 * GiB, Disk: 4 * GiB,
		Health: Health{Timeout: Duration(2 * time.Minute)}, Checkpoints: Schedule{Duration(time.Hour), 24},
		Idle:    Idle{Duration(10 * time.Minute), Duration(10 * time.Minute), Duration(time.Millisecond)},
		Volumes: []Volume{{"a", "/a", 10 * GiB}},
	}
	if !reflect.DeepEqual(c, want) {
		t.Errorf("got %+v\nwant %+v", c, want)
	}
}

func TestSize_IsANumberInJSON(t *testing.T) {
	if data, _ := json.Marshal(MiB); string(data) != "1048576" {
		t.Errorf("got %s", data)
	}
}

// What parses crosses JSON unchanged, and is still valid.
func FuzzParseConfig(f *testing.F) {
	f.Add(sample(f))
	f.Fuzz(func(t *testing.T, text string) {
		c, err := ParseConfig([]byte(text))
		if err != nil {
			return
		}
		sent, _ := json.Marshal(c)
		var received Config
		if err := json.Unmarshal(sent, &received); err != nil {
			t.Fatal(err)
		}
		if again, _ := json.Marshal(received); string(again) != string(sent) || received.Validate() != nil {
			t.Fatalf("sent %s, received %s", sent, again)
		}
	})
}
