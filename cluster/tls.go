package cluster

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"time"

	"torpor/app"
)

// peerTLS configures both ends of a connection between nodes. Each node derives the same
// authority from the secret key, and signs a certificate of its own with it.
func peerTLS(secret app.Key, node string) (*tls.Config, error) {
	seed := secret.Derive("peer authority")
	authorityKey := ed25519.NewKeyFromSeed(seed[:])
	always := x509.Certificate{NotBefore: time.Unix(0, 0), NotAfter: time.Date(9999, time.December, 31, 0, 0, 0, 0, time.UTC)}

	template := always
	template.Subject = pkix.Name{CommonName: "Torpor cluster"}
	template.IsCA, template.BasicConstraintsValid, template.KeyUsage = true, true, x509.KeyUsageCertSign
	der, err := x509.CreateCertificate(rand.Reader, &template, &template, authorityKey.Public(), authorityKey)
	if err != nil {
		return nil, err
	}
	authority, err := x509.ParseCertificate(der)
	if err != nil {
		return nil, err
	}

	public, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		return nil, err
	}
	template = always
	template.DNSNames = []string{serverName(node)}
	if der, err = x509.CreateCertificate(rand.Reader, &template, authority, public, authorityKey); err != nil {
		return nil, err
	}
	trusted := x509.NewCertPool()
	trusted.AddCert(authority)
	return &tls.Config{
		MinVersion: tls.VersionTLS13, NextProtos: []string{visitProtocol, callProtocol},
		Certificates: []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: private}},
		RootCAs:      trusted, ClientCAs: trusted, ClientAuth: tls.RequireAndVerifyClientCert,
	}, nil
}

// serverName makes a host name of any node's name.
func serverName(node string) string { return fmt.Sprintf("n%.16x.torpor", sha256.Sum256([]byte(node))) }
