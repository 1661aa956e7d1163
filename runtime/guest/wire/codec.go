package wire

import (
	"encoding/binary"
	"errors"
)

// ErrMalformed means that the other side does not speak this protocol.
var ErrMalformed = errors.New("malformed message")

// maxItems bounds a list, whose items take more room in memory than in a frame.
const maxItems = 1 << 16

// Message is the payload of a frame. Messages are varints and counted strings, not JSON: strings
// must arrive byte for byte, and reflection is slow in an emulated guest.
type Message interface {
	// fields visits the message's fields in order, to read them or to write them.
	fields(c *codec)
}

// Marshal encodes a message.
func Marshal(m Message) []byte {
	var c codec
	m.fields(&c)
	return c.data
}

// Unmarshal decodes a message, which must fill data exactly.
func Unmarshal(data []byte, m Message) error {
	c := codec{data: data, reading: true}
	m.fields(&c)
	if c.failed || len(c.data) > 0 {
		return ErrMalformed
	}
	return nil
}

type codec struct {
	data            []byte
	reading, failed bool
}

func (c *codec) fail() { c.data, c.failed = nil, true }

func number[T ~int | ~int64 | ~uint16 | ~uint64](c *codec, v *T) {
	if !c.reading {
		c.data = binary.AppendVarint(c.data, int64(*v))
		return
	}
	n, size := binary.Varint(c.data)
	if size <= 0 || int64(T(n)) != n {
		c.fail()
		return
	}
	*v, c.data = T(n), c.data[size:]
}

// count visits a length. When reading, it is one that the remaining bytes can hold.
func (c *codec) count(n, limit int) int {
	number(c, &n)
	if c.reading && (c.failed || n < 0 || n > min(limit, len(c.data))) {
		c.fail()
		return 0
	}
	return n
}

func flag(c *codec, v *bool) {
	n := 0
	if *v {
		n = 1
	}
	if number(c, &n); c.reading {
		*v = n != 0
	}
}

func text(c *codec, v *string) {
	if n := c.count(len(*v), MaxFrame); c.reading {
		*v, c.data = string(c.data[:n]), c.data[n:]
	} else {
		c.data = append(c.data, *v...)
	}
}

func list[T any](c *codec, v *[]T, item func(*codec, *T)) {
	if n := c.count(len(*v), maxItems); c.reading {
		*v = nil
		if n > 0 {
			*v = make([]T, n)
		}
	}
	for i := range *v {
		item(c, &(*v)[i])
	}
}
