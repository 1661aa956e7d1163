package state

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"crypto/subtle"
	"fmt"
	"slices"
	"strings"
	"time"

	"torpor/app"
)

const tokenPrefix = "torpor_"

// Token lets its holder use the remote API. Only its hash is kept.
type Token struct {
	ID      string    `json:"id"`
	Name    string    `json:"name"`
	Created time.Time `json:"created"`
	// PreviewsOf, if set, limits the token to the previews of the app with that name.
	PreviewsOf string `json:"previews_of,omitempty"`
	Hash       []byte `json:"hash"`
}

// A secret has 130 random bits, so a slow hash would add nothing.
func hashSecret(secret string) []byte {
	sum := sha256.Sum256([]byte(secret))
	return sum[:]
}

// CreateToken makes a token and returns its secret, which cannot be had again.
func (c *Catalog) CreateToken(ctx context.Context, name, previewsOf string) (*Token, string, error) {
	token := &Token{ID: app.NewID(), Name: name, Created: time.Now(), PreviewsOf: previewsOf}
	secret := tokenPrefix + token.ID + "_" + strings.ToLower(rand.Text())
	token.Hash = hashSecret(secret)
	_, err := c.change(ctx, tokenKey(token.ID), func(e *entry) error {
		e.Token = token
		return nil
	})
	if err != nil {
		return nil, "", err
	}
	return token, secret, nil
}

// Authenticate returns the token that has this secret, or nil.
func (c *Catalog) Authenticate(secret string) *Token {
	id, _, _ := strings.Cut(strings.TrimPrefix(secret, tokenPrefix), "_")
	token := c.entry(tokenKey(id)).Token
	if token == nil || subtle.ConstantTimeCompare(token.Hash, hashSecret(secret)) != 1 {
		return nil
	}
	return token
}

// Tokens lists the tokens, oldest first.
func (c *Catalog) Tokens() []*Token {
	var tokens []*Token
	for _, e := range c.selectEntries(func(e entry) bool { return e.Token != nil }) {
		tokens = append(tokens, e.Token)
	}
	return tokens
}

// RevokeToken ends the token with that name.
func (c *Catalog) RevokeToken(ctx context.Context, name string) error {
	if err := c.CatchUp(ctx); err != nil {
		return err
	}
	tokens := c.Tokens()
	i := slices.IndexFunc(tokens, func(t *Token) bool { return t.Name == name })
	if i < 0 {
		return app.Mark(app.ErrNotFound, fmt.Errorf("there is no token named %q: `torpor token list` shows them", name))
	}
	_, err := c.change(ctx, tokenKey(tokens[i].ID), func(e *entry) error {
		e.Token = nil
		return nil
	})
	return err
}
