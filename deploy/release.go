package deploy

import (
	"context"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"torpor/app"
	"torpor/hibernate"
)

// change runs in the app's turn, with its record as it is by then.
func (d *Deployer) change(ctx context.Context, id string, out *output, change func(*app.Record) error) error {
	rec, err := d.live(id)
	if err != nil {
		return err
	}
	done, err := d.turns.take(ctx, rec.Name, out)
	if err != nil {
		return err
	}
	defer done()
	if rec, err = d.live(id); err != nil {
		return err
	}
	return change(rec)
}

func (d *Deployer) live(id string) (*app.Record, error) {
	rec := d.Catalog.ByID(id)
	if rec == nil {
		return nil, app.NoSuchApp(id)
	} else if !rec.Removed.IsZero() {
		return nil, app.NoSuchApp(rec.Name)
	}
	return rec, nil
}

// release switches an app to something that needs no build, and moves its template along.
func (d *Deployer) release(ctx context.Context, id string, change hibernate.Change) error {
	if err := d.Manager.Switch(ctx, id, change); err != nil {
		return err
	}
	rec, err := d.live(id)
	if err != nil {
		return err
	}
	return d.publishTemplate(context.WithoutCancel(ctx), rec, false)
}

// Rollback makes an earlier generation live, with today's variables and volumes. generation is
// a prefix of one in the app's history; "" is the one before the live one.
func (d *Deployer) Rollback(ctx context.Context, id, generation string, progress io.Writer) error {
	out := newOutput(progress)
	return d.change(ctx, id, out, func(rec *app.Record) error {
		chosen, err := findGeneration(rec, strings.ToLower(generation))
		if err != nil {
			return err
		}
		seed, err := d.Manager.ReadSeed(ctx, chosen)
		if err != nil {
			return err
		}
		out.say("Switching %s to generation %.12s", rec.Name, chosen)
		note := app.ReleaseNote{Generation: chosen, Reason: "rollback"}
		change := hibernate.Change{Release: app.Release{ReleaseNote: note, Config: seed.Config, Env: rec.Release.Env}, Output: out}
		// With other variables it boots from the clean disk, which lacks what its release command made.
		change.RunRelease = len(seed.Config.AllVolumes()) == 0 && !d.Manager.IsBaked(ctx, change.Release)
		return d.release(ctx, id, change)
	})
}

func findGeneration(rec *app.Record, prefix string) (string, error) {
	found := ""
	for _, note := range slices.Backward(rec.History) {
		switch {
		case prefix == "" && note.Generation != rec.Release.Generation:
			return note.Generation, nil
		case prefix == "" || !strings.HasPrefix(note.Generation, prefix):
		case found != "" && found != note.Generation:
			return "", invalid("several generations of %s start with %q: give more of it", rec.Name, prefix)
		default:
			found = note.Generation
		}
	}
	if found != "" {
		return found, nil
	} else if prefix == "" {
		return "", invalid("%s has no earlier generation to roll back to", rec.Name)
	}
	return "", app.Mark(app.ErrNotFound, fmt.Errorf("%s has no generation %.64q: `torpor releases %[1]s` lists them", rec.Name, prefix))
}

// SetEnv changes an app's variables, which makes a release on the same root disk. With
// previews it changes those that its previews get, each at its next deploy.
func (d *Deployer) SetEnv(ctx context.Context, id string, set map[string]string, unset []string, previews bool, progress io.Writer) error {
	out := newOutput(progress)
	return d.change(ctx, id, out, func(rec *app.Record) error {
		old, err := d.env(rec, previews)
		if err != nil {
			return err
		}
		env := merged(old, set)
		for _, name := range unset {
			if _, ok := env[name]; !ok {
				out.say("Note: %.80s was not set", name)
			}
			delete(env, name)
		}
		if err := app.CheckEnv(env); err != nil || maps.Equal(env, old) {
			return err
		}
		if previews {
			_, err := d.Catalog.Update(ctx, id, func(r *app.Record) error {
				r.PreviewEnv = d.Key.Seal(env)
				return nil
			})
			return err
		}
		out.say("Restarting %s with its new variables", rec.Name)
		release := rec.Release
		release.Env, release.Reason = d.Key.Seal(env), "env"
		return d.release(ctx, id, hibernate.Change{Release: release, KeepRoot: true, Output: out})
	})
}

// EnvNames lists the names of an app's variables, or of those that its previews get.
func (d *Deployer) EnvNames(id string, previews bool) ([]string, error) {
	rec, err := d.live(id)
	if err != nil {
		return nil, err
	}
	env, err := d.env(rec, previews)
	return append([]string{}, slices.Sorted(maps.Keys(env))...), err
}

func (d *Deployer) env(rec *app.Record, previews bool) (map[string]string, error) {
	if previews {
		return d.Key.Open(rec.PreviewEnv)
	}
	return d.Key.Open(rec.Release.Env)
}
