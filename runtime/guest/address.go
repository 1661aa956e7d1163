// Package guest is the host's side of the conversation with a VM's init.
package guest

// Protocol is the version of what host and init say to each other. A snapshot holds a
// running init, so one with another version cannot be restored.
const Protocol = 2

// Every guest has the same addresses, in a network namespace of its own. Each side knows the
// other's MAC beforehand, so no wake ever waits for ARP.
const (
	Address    = "10.213.0.2"
	Gateway    = "10.213.0.1" // also the guest's DNS server
	PrefixLen  = 30
	MAC        = "06:00:0a:d5:00:02"
	GatewayMAC = "06:00:0a:d5:00:01"
)

// FirstName is the host name of a guest that has not been given one.
const FirstName = "torpor"

// Hosts is the /etc/hosts of a guest with this name. Its first name stays valid: a copied
// process may have remembered it.
func Hosts(name string) string {
	if name != FirstName {
		name += " " + FirstName
	}
	return "127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n" + Address + "\t" + name + "\n"
}
