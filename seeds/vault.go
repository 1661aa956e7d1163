package seeds

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hmac"
	"crypto/sha256"
)

// vault encrypts objects. Without a key, as in a directory, it passes them through.
type vault struct{ key []byte }

func (v vault) derive(purpose string) []byte {
	if v.key == nil {
		return nil
	}
	mac := hmac.New(sha256.New, v.key)
	mac.Write([]byte("torpor store " + purpose))
	return mac.Sum(nil)
}

// box is the cipher of one object. A key for each name means that no object can stand in for
// another, and that no key sees enough random nonces for two to meet.
type box struct{ aead cipher.AEAD }

func (v vault) box(name string) box {
	if v.key == nil {
		return box{}
	}
	block, _ := aes.NewCipher(v.derive("object " + name)) // fails only for another key length
	aead, _ := cipher.NewGCMWithRandomNonce(block)        // fails only for another cipher
	return box{aead}
}

func (b box) seal(dst, plain []byte) []byte {
	if b.aead == nil {
		return append(dst, plain...)
	}
	return b.aead.Seal(dst, nil, plain, nil)
}

// open overwrites sealed.
func (b box) open(sealed []byte) ([]byte, error) {
	if b.aead == nil {
		return sealed, nil
	}
	plain, err := b.aead.Open(sealed[:0], nil, sealed, nil)
	if err != nil {
		return nil, ErrCorrupt
	}
	return plain, nil
}
