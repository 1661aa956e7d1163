package agent

import (
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
)

const (
	passwdFile = "# comment\r\nbroken\n\nroot:x:0:0::/root:/bin/sh\r\nweb:x:1000:1001::/home/web:/bin/sh\n"
	groupFile  = "web:x:1001:web\r\nvideo:x:44:other,web\r\naudio:x:29:webmaster\n"
)

func TestUsersAreReadAsDockerReadsThem(t *testing.T) {
	for spec, want := range map[string]user{
		"":          {0, 0, []uint32{0}, "/root"},
		"web":       {1000, 1001, []uint32{1001, 44}, "/home/web"},
		"1000":      {1000, 1001, []uint32{1001, 44}, "/home/web"},
		"web:audio": {1000, 29, []uint32{29}, "/home/web"},
		"65532":     {65532, 0, []uint32{0}, "/"},
		"5:6":       {5, 6, []uint32{6}, "/"},
	} {
		if got, err := findUser(spec, passwdFile, groupFile); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%q: got %+v, %v", spec, got, err)
		}
	}
	for _, spec := range []string{"nobody", "web:staff", "-1", "4294967295"} {
		if got, err := findUser(spec, passwdFile, groupFile); err == nil {
			t.Errorf("%q: got %+v", spec, got)
		}
	}
}

func FuzzFindUser(f *testing.F) {
	f.Add("web", passwdFile, groupFile)
	f.Fuzz(func(t *testing.T, spec, passwd, group string) {
		if u, err := findUser(spec, passwd, group); err == nil && (u.home == "" || u.groups[0] != u.gid) {
			t.Errorf("got %+v", u)
		}
	})
}

func TestTheLogKeepsEveryByteHoweverOutputIsCut(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var buffer logBuffer
	var partial []byte
	var written, read strings.Builder
	for place, i := int64(0), 0; i < 500; i++ {
		piece := strings.Repeat(string(rune('b'+i%20)), random.IntN(maxLine))
		if i == 499 || random.IntN(3) == 0 {
			piece += "\n"
		}
		written.WriteString(piece)
		partial = buffer.add("a", append(partial, piece...))
		for chunk := buffer.from(place); chunk.Text != "" && (i == 499 || i%30 == 0); chunk = buffer.from(place) {
			for line := range strings.Lines(chunk.Text) {
				text, named := strings.CutPrefix(line, "a: ")
				if !named || !strings.HasSuffix(text, "\n") || len(text) > maxLine+1 {
					t.Fatalf("a line of %d bytes begins %.9q", len(line), line)
				}
				read.WriteString(text)
			}
			place = chunk.End
			buffer.discard(place)
		}
	}
	if strings.ReplaceAll(read.String(), "\n", "") != strings.ReplaceAll(written.String(), "\n", "") {
		t.Errorf("wrote %d bytes, read %d", written.Len(), read.Len())
	}
}

func TestOnlyANewOrHalfFilledVolumeIsFilled(t *testing.T) {
	for _, c := range []struct {
		before, after string
		fill          bool
	}{
		{newMark, fillingMark, true},
		{fillingMark + " half", fillingMark, true},
		{"data " + newMark, "data " + newMark, false},
		{"", "", false},
	} {
		dir := t.TempDir()
		for name := range strings.FieldsSeq(c.before) {
			if err := os.Mkdir(filepath.Join(dir, name), 0o755); err != nil {
				t.Fatal(err)
			}
		}
		fill, err := clearIfNew(dir)
		left, _ := filepath.Glob(filepath.Join(dir, "*"))
		if after := strings.ReplaceAll(strings.Join(left, " "), dir+"/", ""); err != nil || fill != c.fill || after != c.after {
			t.Errorf("%q: fill is %v, %q is left, %v", c.before, fill, after, err)
		}
	}
}
