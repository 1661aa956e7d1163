package source

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

// findBuilder returns $TORPOR_BUILDER, or the first builder on PATH.
func findBuilder() (string, error) {
	if chosen := os.Getenv("TORPOR_BUILDER"); chosen != "" {
		return chosen, nil
	}
	for _, builder := range []string{"docker", "podman", "buildah"} {
		if _, err := exec.LookPath(builder); err == nil {
			return builder, nil
		}
	}
	return "", errors.New("a Dockerfile is built on this machine, which has no docker, podman or buildah: install one, or set image or packages in torpor.toml")
}

// buildDockerfile returns the path of the image, as a docker archive.
func (t *Template) buildDockerfile(ctx context.Context) (string, error) {
	builder, err := findBuilder()
	if err != nil {
		return "", err
	}
	dockerfile, err := t.stageDockerfile()
	if err != nil {
		return "", err
	}
	idFile, archive := filepath.Join(t.temp, "image-id"), filepath.Join(t.temp, "image.tar")
	args := []string{"build", "--platform", guestPlatform.String(), "--file", dockerfile, "--iidfile", idFile}
	kind := filepath.Base(builder)
	if kind != "docker" {
		args = append(args, "--layers", "--ignorefile", dockerfile+".dockerignore")
	}
	for _, name := range slices.Sorted(maps.Keys(t.options.BuildArgs)) {
		args = append(args, "--build-arg", name+"="+t.options.BuildArgs[name])
	}
	// Docker's older builder would not read the ignore file. Secrets go here too: a command line
	// is there for every user to read.
	env := []string{"DOCKER_BUILDKIT=1"}
	for name, value := range t.options.BuildSecrets {
		variable := fmt.Sprintf("TORPOR_BUILD_SECRET_%d", len(env))
		env = append(env, variable+"="+value)
		args = append(args, "--secret", "id="+name+",env="+variable)
	}
	t.say("Building %s with %s", t.plan.Config.Dockerfile, builder)
	if err := t.run(ctx, env, builder, append(args, ".")...); err != nil {
		return "", fmt.Errorf("%s could not build %s (its output is above; TORPOR_BUILDER chooses another builder): %w", builder, t.plan.Config.Dockerfile, err)
	}
	written, err := os.ReadFile(idFile)
	if err != nil {
		return "", err
	}
	id := strings.TrimPrefix(strings.TrimSpace(string(written)), "sha256:")
	args = []string{"save", "--output", archive, id}
	if kind == "buildah" {
		args = []string{"push", "--quiet", id, "docker-archive:" + archive}
	}
	if err := t.run(ctx, nil, builder, args...); err != nil {
		return "", fmt.Errorf("%s could not export the image: %w", builder, err)
	}
	return archive, nil
}

// stageDockerfile copies the Dockerfile beside an ignore file of its own, which adds what is
// never uploaded to the template's: `COPY . .` would put it in the image.
func (t *Template) stageDockerfile() (string, error) {
	name := t.plan.Config.Dockerfile
	content, err := os.ReadFile(t.path(name))
	if err != nil {
		return "", fmt.Errorf("dockerfile: %w", err)
	}
	ignored := ""
	if file := t.first(name+".dockerignore", ".containerignore", ".dockerignore"); file != "" {
		if ignored, err = t.readText(file); err != nil {
			return "", err
		}
	}
	ignored += "\n**/" + strings.Join(neverUploaded, "\n**/") + "\n" + strings.Join(t.neverUploadedHere(), "\n") + "\n"
	staged := filepath.Join(t.temp, "Dockerfile")
	return staged, errors.Join(os.WriteFile(staged, content, 0o600), os.WriteFile(staged+".dockerignore", []byte(ignored), 0o600))
}

// run runs a tool of the client's in the template's directory, and shows its output.
func (t *Template) run(ctx context.Context, env []string, program string, args ...string) error {
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Dir = t.dir
	cmd.Env = append(cmd.Environ(), env...)
	cmd.Stdout, cmd.Stderr = t.options.Progress, t.options.Progress
	cmd.Cancel = func() error { return cmd.Process.Signal(os.Interrupt) }
	return cmd.Run()
}
