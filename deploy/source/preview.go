package source

import (
	"crypto/sha256"
	"encoding/hex"
	"strings"

	"torpor/app"
)

// PreviewName is the name of an app's preview for a ref: "shop-pr-12" for "pr-12". Where the
// ref cannot stand in a host name as it is, a hash of it keeps similar refs apart.
func PreviewName(main, ref string) string {
	name := main + "-" + ref
	if ref == app.Slug(ref, app.MaxName) && len(name) <= app.MaxName {
		return name
	}
	sum := sha256.Sum256([]byte(main + "\x00" + ref))
	suffix := "-" + hex.EncodeToString(sum[:4])
	name = main + "-" + app.Slug(ref, app.MaxName)
	return strings.TrimRight(name[:min(len(name), app.MaxName-len(suffix))], "-") + suffix
}
