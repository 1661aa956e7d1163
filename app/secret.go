package app

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"strings"
)

// Key is the installation's secret. Each use derives a key of its own from it.
type Key [32]byte

// ParseKey reads 64 hex digits.
func ParseKey(text string) (Key, error) {
	raw, err := hex.DecodeString(strings.TrimSpace(text))
	if err != nil || len(raw) != len(Key{}) {
		return Key{}, errors.New("the secret key must be 64 hex digits: make one with `openssl rand -hex 32`")
	}
	return Key(raw), nil
}

// Derive returns the key for one purpose.
func (k Key) Derive(purpose string) Key {
	mac := hmac.New(sha256.New, k[:])
	mac.Write([]byte(purpose))
	return Key(mac.Sum(nil))
}

// Sealed is a set of variables, encrypted: a format byte, then AES-GCM over their JSON.
type Sealed []byte

const sealedFormat = 1

func (k Key) envCipher() cipher.AEAD {
	key := k.Derive("env")
	block, _ := aes.NewCipher(key[:])              // fails only for another key length
	aead, _ := cipher.NewGCMWithRandomNonce(block) // fails only for another cipher
	return aead
}

// Seal encrypts variables. Their values need not be UTF-8.
func (k Key) Seal(env map[string]string) Sealed {
	if len(env) == 0 {
		return nil
	}
	raw := make(map[string][]byte, len(env))
	for name, value := range env {
		raw[name] = []byte(value)
	}
	plain, _ := json.Marshal(raw) // cannot fail for this type
	return k.envCipher().Seal([]byte{sealedFormat}, nil, plain, nil)
}

// Open decrypts variables. The map is never nil.
func (k Key) Open(sealed Sealed) (map[string]string, error) {
	env := map[string]string{}
	if len(sealed) == 0 {
		return env, nil
	}
	if sealed[0] != sealedFormat {
		return nil, errors.New("the app's variables were stored by a newer Torpor: upgrade this one")
	}
	plain, err := k.envCipher().Open(nil, nil, sealed[1:], nil)
	if err != nil {
		return nil, errors.New("the app's variables were encrypted with another key: set TORPOR_SECRET_KEY to that one")
	}
	var raw map[string][]byte
	if err := json.Unmarshal(plain, &raw); err != nil {
		return nil, err
	}
	for name, value := range raw {
		env[name] = string(value)
	}
	return env, nil
}
