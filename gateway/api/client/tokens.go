package client

import "context"

// Tokens lists the tokens, without their secrets.
func (c *Client) Tokens(ctx context.Context) ([]Token, error) {
	return call[[]Token](ctx, c, get("/tokens"))
}

// CreateToken makes a token, limited to one app's previews unless previewsOf is empty.
func (c *Client) CreateToken(ctx context.Context, name, previewsOf string) (Token, error) {
	return call[Token](ctx, c, withJSON(post("/tokens"), Token{Name: name, PreviewsOf: previewsOf}))
}

// RevokeToken ends a token, and returns those that are left.
func (c *Client) RevokeToken(ctx context.Context, name string) ([]Token, error) {
	return call[[]Token](ctx, c, remove("/tokens"+segment(name)))
}
