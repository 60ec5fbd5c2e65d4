package job

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"

	"github.com/gpuhost/gpuhost/internal/yamlhint"
)

// Aliases and merge keys let a small file stand for a huge one.
const (
	maxNodes      = 1 << 20
	maxMergeDepth = 16
	// textPerNode is how much of a long text counts as one more node.
	textPerNode = 256
)

// reading keeps the first error in a document, so that the code that walks it
// need not check each step. After an error, values are arbitrary.
type reading struct {
	err   error
	nodes int
}

// node is a YAML value that knows where it is. yaml is nil if it is missing.
type node struct {
	place
	yaml    *yaml.Node
	reading *reading
}

// document returns the root of a file's only YAML document.
func document(text []byte) (node, error) {
	if err := checkEncoding(text); err != nil {
		return node{}, err
	}
	root := node{reading: &reading{}}
	for decoder := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var doc yaml.Node
		err := decoder.Decode(&doc)
		switch {
		case errors.Is(err, io.EOF) && root.yaml == nil:
			return root, errors.New("the job is empty")
		case errors.Is(err, io.EOF):
			return root, nil
		case err != nil:
			return root, syntaxError(err, text)
		}
		if next := root.child(doc.Content[0], ""); !next.empty() {
			if root.yaml != nil {
				return root, next.errorf("a second YAML document starts here; a job file has one")
			}
			root = next
		}
	}
}

// checkEncoding finds the line, which the YAML parser does not give for this.
func checkEncoding(text []byte) error {
	if bytes.HasPrefix(text, []byte("\xff\xfe")) || bytes.HasPrefix(text, []byte("\xfe\xff")) {
		return nil // UTF-16, which YAML allows
	}
	for i, line := range bytes.Split(text, []byte("\n")) {
		if !utf8.Valid(line) || bytes.IndexByte(line, 0) >= 0 {
			return place{line: i + 1}.errorf("this is not UTF-8 text; save the job file as UTF-8")
		}
	}
	return nil
}

// syntaxError adds the causes that cannot be seen in an editor.
func syntaxError(err error, source []byte) error {
	text := strings.TrimPrefix(err.Error(), "yaml: ")
	if strings.Contains(text, "cannot start any token") && !strings.HasPrefix(text, "line ") {
		text = "line 1: " + text // which the parser leaves out
	}
	return fmt.Errorf("%s%s (YAML syntax)", text, yamlhint.For(err, source, "job"))
}

func (n node) fail(format string, args ...any) {
	if n.reading.err == nil {
		n.reading.err = n.errorf(format, args...)
	}
}

func (n node) child(y *yaml.Node, key string) node {
	c := node{place{y.Line, key}, y, n.reading}
	if y.Kind == yaml.AliasNode {
		c.yaml = y.Alias
	}
	n.reading.nodes += 1 + len(c.yaml.Value)/textPerNode
	if n.reading.nodes > maxNodes {
		c.fail("its aliases expand the job to more than %d values", maxNodes)
	}
	return c
}

// present says that the key exists, perhaps with no value.
func (n node) present() bool { return n.yaml != nil }

func (n node) empty() bool { return n.yaml == nil || n.yaml.ShortTag() == "!!null" }

func (n node) is(kind yaml.Kind) bool { return !n.empty() && n.yaml.Kind == kind }

// expect fails unless the node is of a kind. what describes the right value.
func (n node) expect(kind yaml.Kind, what string) bool {
	switch {
	case !n.present():
		n.fail("this key is missing; it takes %s", what)
	case n.empty():
		n.fail("expected %s, found nothing", what)
	case n.is(kind):
	case n.is(yaml.ScalarNode):
		n.fail("expected %s, found %.60q", what, n.yaml.Value)
	case n.is(yaml.SequenceNode):
		n.fail("expected %s, found a list", what)
	default:
		n.fail("expected %s, found keys and values", what)
	}
	return n.reading.err == nil
}

// text returns a scalar as it is written, so that a buffer can be named y or no.
func (n node) text(what string) string {
	if !n.expect(yaml.ScalarNode, what) {
		return ""
	}
	if n.yaml.Value == "" {
		n.fail("expected %s, found nothing", what)
	}
	return n.yaml.Value
}

// verbatim is text that may be empty, or a word such as NULL that YAML takes for nothing.
func (n node) verbatim(what string) string {
	if n.present() && n.yaml.Kind == yaml.ScalarNode {
		return n.yaml.Value
	}
	return n.text(what)
}

// boolean refuses yes, no, on and off, on which the versions of YAML differ.
func (n node) boolean() bool {
	text := n.text("true or false")
	value, ok := booleanOf(text)
	if !ok {
		n.fail("expected true or false, found %.60q", text)
	}
	return value
}

func booleanOf(text string) (value, ok bool) {
	text = strings.ToLower(strings.TrimSpace(text))
	return text == "true", text == "true" || text == "false"
}

// items returns a list's items. An empty value is an empty list.
func (n node) items(what string) []node {
	if n.empty() || !n.expect(yaml.SequenceNode, what) {
		return nil
	}
	items := make([]node, len(n.yaml.Content))
	for i, y := range n.yaml.Content {
		items[i] = n.child(y, fmt.Sprintf("%s[%d]", n.key, i))
	}
	return items
}

// oneOrMore takes a single value for a list of one.
func (n node) oneOrMore(what string) []node {
	if !n.is(yaml.SequenceNode) {
		return []node{n}
	}
	if len(n.yaml.Content) == 0 {
		n.fail("expected %s, found an empty list", what)
	}
	return n.items(what)
}

// anyNumber takes a single value for a list of one, and an empty value for an empty list.
func (n node) anyNumber(what string) []node {
	if n.is(yaml.ScalarNode) {
		return []node{n}
	}
	return n.items(what)
}

// field is a key and its value, placed at the key's line.
type field struct {
	name string
	node
}

// nameNode returns the key itself as a value.
func (f field) nameNode() node {
	return node{f.place, &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: f.name}, f.reading}
}

// fields returns a mapping's keys in order. An empty value is an empty mapping.
func (n node) fields(what string) []field { return n.mergedFields(what, 0) }

func (n node) mergedFields(what string, depth int) []field {
	if depth > maxMergeDepth {
		n.fail("merge keys nest more than %d deep", maxMergeDepth)
	}
	if n.empty() || !n.expect(yaml.MappingNode, what) {
		return nil
	}
	var fields, inherited []field
	lines := map[string]int{}
	for pair := range slices.Chunk(n.yaml.Content, 2) {
		if pair[0].ShortTag() == "!!merge" {
			for _, base := range n.child(pair[1], n.key).oneOrMore(what) {
				base.key = n.key
				inherited = append(inherited, base.mergedFields(what, depth+1)...)
			}
			continue
		}
		name := n.child(pair[0], n.key).text("a key")
		f := field{name, n.child(pair[1], n.subkey(name))}
		f.line = pair[0].Line
		if first, twice := lines[name]; twice {
			f.fail("duplicate key; it is also on line %d", first)
		}
		fields, lines[name] = append(fields, f), f.line
	}
	for _, f := range inherited {
		if _, overridden := lines[f.name]; !overridden {
			fields, lines[f.name] = append(fields, f), f.line
		}
	}
	return fields
}

func (n node) subkey(name string) string {
	return strings.TrimPrefix(fmt.Sprintf("%s.%.60s", n.key, name), ".")
}

// record is a mapping with fixed keys.
type record struct {
	node
	values map[string]node
}

// record refuses any key that is not among keys.
func (n node) record(keys ...string) record {
	r := record{n, map[string]node{}}
	for _, f := range n.fields("the keys " + strings.Join(keys, ", ")) {
		if !slices.Contains(keys, f.name) {
			node{place{f.line, n.key}, f.yaml, n.reading}.fail("unknown key %.60q; expected %s", f.name, strings.Join(keys, ", "))
		}
		r.values[f.name] = f.node
	}
	return r
}

func (r record) get(key string) node {
	if n, ok := r.values[key]; ok {
		return n
	}
	return node{place{r.line, r.subkey(key)}, nil, r.reading}
}

// flag returns the value of a key that is false if it is left out.
func (r record) flag(key string) bool {
	n := r.get(key)
	return n.present() && n.boolean()
}

// choice returns the one of keys that the record has.
func (r record) choice(keys ...string) string {
	found := slices.DeleteFunc(slices.Clone(keys), func(key string) bool { return !r.get(key).present() })
	if len(found) != 1 {
		r.fail("expected exactly one of the keys %s; found %s", strings.Join(keys, ", "), cmp.Or(strings.Join(found, ", "), "none of them"))
		return ""
	}
	return found[0]
}

// only fails if the record has any of keys without also having owner.
func (r record) only(owner string, keys ...string) {
	for _, key := range keys {
		if n := r.get(key); n.present() && !r.get(owner).present() {
			n.fail("this key goes only with %q", owner)
		}
	}
}

// without fails if the record has any of keys, as it has other.
func (r record) without(other string, keys ...string) {
	for _, key := range keys {
		if n := r.get(key); n.present() {
			n.fail("this key does not go with %q", other)
		}
	}
}

// lookup resolves a name that a section of the job defines.
func lookup[T any](n node, name, what string, defined map[string]*T) *T {
	found := defined[name]
	if found == nil && n.reading.err == nil {
		n.fail("unknown %s %.60q; the job has %s", what, name, oneOf(slices.Sorted(maps.Keys(defined))))
	}
	return found
}

func reference[T any](n node, what string, defined map[string]*T) *T {
	return lookup(n, n.text("the name of a "+what), what, defined)
}
