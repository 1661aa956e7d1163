package source

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"torpor/app"
)

// goModule compiles the module's programs into bin/, where a Procfile expects them.
func (t *Template) goModule(ctx context.Context) error {
	out := filepath.Join(t.temp, "bin") + "/"
	if err := t.goBuild(ctx, out, "./..."); err != nil {
		return err
	}
	programs, err := os.ReadDir(out)
	if err != nil {
		return err
	}
	var names []string
	for _, program := range programs {
		name := "bin/" + program.Name()
		t.generated[name] = out + program.Name()
		names = append(names, "./"+name)
	}
	if len(t.plan.Config.Command) > 0 {
		t.defaultEnv("PATH", app.Dir+"/bin:"+SearchPath)
		return nil
	}
	if len(names) != 1 {
		return fmt.Errorf("the module has the programs %s: name the server in a Procfile, like `web: %s`", strings.Join(names, ", "), names[0])
	}
	t.defaultCommand(names)
	return nil
}

// goBuild cross-compiles on the client, where the build cache and the modules' credentials are.
func (t *Template) goBuild(ctx context.Context, out string, what ...string) error {
	t.say("Compiling with go build")
	env := []string{"CGO_ENABLED=0", "GOOS=" + guestPlatform.OS, "GOARCH=" + guestPlatform.Architecture}
	err := t.run(ctx, env, "go", append([]string{"build", "-trimpath", "-buildvcs=false", "-o", out}, what...)...)
	if errors.Is(err, exec.ErrNotFound) {
		return errors.New("a Go app is compiled on this machine, which has no go: install it, or set image and build in torpor.toml")
	} else if err != nil {
		return fmt.Errorf("go build failed (its output is above): %w", err)
	}
	return nil
}
