package client

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"unicode/utf8"

	"torpor/app"
	"torpor/deploy/source"
)

// Deploy uploads what the server lacks of a template, and deploys it. It fills in req.Plan.
func (c *Client) Deploy(ctx context.Context, template *source.Template, req source.Request, progress io.Writer) (App, error) {
	req.Plan = template.Plan()
	if err := checkText(req.Env, req.BuildArgs, req.BuildSecrets); err != nil {
		return App{}, err
	}
	blobs := "/blobs" + segment(req.Scope())
	missing, err := call[Digests](ctx, c, withJSON(post(blobs+"/missing?app="+url.QueryEscape(req.AppName())), Digests{Digests: req.Plan.Blobs()}))
	if err != nil {
		return App{}, err
	}
	there := "?node=" + url.QueryEscape(missing.Node)
	if len(missing.Digests) > 0 {
		fmt.Fprintf(progress, "Uploading %d of %d files\n", len(missing.Digests), len(req.Plan.Blobs()))
		if err := c.upload(ctx, blobs+there, template, missing.Digests); err != nil {
			return App{}, err
		}
	}
	return follow[App](ctx, c, progress, withJSON(post("/deploys"+there), req))
}

func (c *Client) upload(ctx context.Context, path string, template *source.Template, digests []string) error {
	r, w := io.Pipe()
	written := make(chan error, 1)
	go func() {
		err := template.WriteBlobs(w, digests)
		w.CloseWithError(err)
		written <- err
	}()
	err := c.copyTo(ctx, io.Discard, withBody(post(path), "application/octet-stream", r))
	r.Close()
	// A file that could not be read is the cause, and the broken call only its effect.
	if cause := <-written; cause != nil && !errors.Is(cause, io.ErrClosedPipe) {
		return cause
	}
	return err
}

// checkText refuses the values that JSON would alter.
func checkText(sets ...map[string]string) error {
	for _, set := range sets {
		for name, value := range set {
			if !utf8.ValidString(value) {
				return app.Mark(app.ErrInvalid, fmt.Errorf("the value of %s is not UTF-8: encode it, as base64 for instance", name))
			}
		}
	}
	return nil
}

// Releases lists what the app can be rolled back to, oldest first.
func (c *Client) Releases(ctx context.Context, name string) ([]Release, error) {
	return call[[]Release](ctx, c, get(appPath(name)+"/releases"))
}

// Rollback makes an earlier generation live: the one with this prefix, or else the one before.
func (c *Client) Rollback(ctx context.Context, name, generation string, progress io.Writer) (App, error) {
	return follow[App](ctx, c, progress, withJSON(post(appPath(name)+"/rollback"), Rollback{generation}))
}

// EnvNames lists the variables of the app, or of its previews. Values are never given out.
func (c *Client) EnvNames(ctx context.Context, name string, previews bool) ([]string, error) {
	return call[[]string](ctx, c, get(fmt.Sprintf("%s/env?previews=%t", appPath(name), previews)))
}

// ChangeEnv sets and unsets variables.
func (c *Client) ChangeEnv(ctx context.Context, name string, change EnvChange, progress io.Writer) (App, error) {
	if err := checkText(change.Set); err != nil {
		return App{}, err
	}
	return follow[App](ctx, c, progress, withJSON(request{method: http.MethodPatch, path: appPath(name) + "/env"}, change))
}

// RemovePreview removes an app's preview of a ref, and no other app that has its name.
func (c *Client) RemovePreview(ctx context.Context, name, ref string) (App, error) {
	preview, err := c.Status(ctx, source.PreviewName(name, ref))
	if errors.Is(err, app.ErrNotFound) || err == nil && preview.PreviewOf != name {
		err = app.Mark(app.ErrNotFound, fmt.Errorf("%s has no preview of %q: `torpor list --previews-of %[1]s` shows them", name, ref))
	}
	if err != nil {
		return App{}, err
	}
	return c.Remove(ctx, preview.Name)
}
