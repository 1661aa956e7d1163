package deploy

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"

	"torpor/seeds"
)

// refFormat is the version of the data in the refs of templates and builds.
const refFormat = 1

type document[T any] struct {
	Format int `json:"format"`
	Value  T   `json:"value"`
}

func decodeRef[T any](name string, data []byte) (value T, err error) {
	var doc document[T]
	err = json.Unmarshal(data, &doc)
	if doc.Format > refFormat {
		return value, fmt.Errorf("%s was stored by a newer Torpor: upgrade this one", name)
	} else if err != nil {
		return value, fmt.Errorf("%s is damaged: %w", name, err)
	}
	return doc.Value, nil
}

// readRef returns a ref's value and version, which are both zero if it does not exist.
func readRef[T any](ctx context.Context, store *seeds.Store, name string) (value T, version string, err error) {
	ref, err := store.Ref(ctx, name)
	if errors.Is(err, seeds.ErrNotFound) {
		return value, "", nil
	} else if err != nil {
		return value, "", err
	}
	value, err = decodeRef[T](name, ref.Data)
	return value, ref.Version, err
}

// updateRef changes a ref by compare-and-swap. change returns the manifests that the new value
// needs, or none to leave the ref as it is.
func updateRef[T any](ctx context.Context, store *seeds.Store, name string, change func(*T) []seeds.ID) error {
	return store.UpdateRef(ctx, name, func(ref seeds.Ref) (_ *seeds.Ref, err error) {
		var value T
		if ref.Version != "" {
			if value, err = decodeRef[T](name, ref.Data); err != nil {
				return nil, err
			}
		}
		needs := change(&value)
		if len(needs) == 0 {
			return nil, nil
		}
		data, err := json.Marshal(document[T]{refFormat, value})
		return &seeds.Ref{Manifest: needs[0], Keep: needs[1:], Data: data}, err
	})
}

// digestOf hashes plain data by its JSON.
func digestOf(parts ...any) string {
	sum := sha256.New()
	_ = json.NewEncoder(sum).Encode(parts) // cannot fail for plain data
	return hex.EncodeToString(sum.Sum(nil))
}
