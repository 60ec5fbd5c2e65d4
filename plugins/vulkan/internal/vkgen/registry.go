package main

import (
	"cmp"
	"encoding/xml"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// decl is a struct member, a parameter or a prototype.
type decl struct {
	API    string `xml:"api,attr"`
	Len    string `xml:"len,attr"`
	Values string `xml:"values,attr"`
	Type   string `xml:"type"`
	Name   string `xml:"name"`
	Markup string `xml:",innerxml"`
}

var markup = regexp.MustCompile(`<comment>.*</comment>|<[^>]*>`)

// text returns the declaration as C.
func (d decl) text() string { return markup.ReplaceAllString(d.Markup, "") }

func (d decl) stars() int { return strings.Count(d.text(), "*") }

type typeDef struct {
	API      string `xml:"api,attr"`
	Category string `xml:"category,attr"`
	NameAttr string `xml:"name,attr"`
	Name     string `xml:"name"`
	Function string `xml:"proto>name"`
	Base     string `xml:"type"`
	Members  []decl `xml:"member"`
}

// structureType returns the name of the struct's sType value, if it has one.
func (t typeDef) structureType() string {
	if len(t.Members) == 0 {
		return ""
	}
	return t.Members[0].Values
}

type command struct {
	API    string `xml:"api,attr"`
	Name   string `xml:"name,attr"` // only of an alias
	Alias  string `xml:"alias,attr"`
	Proto  decl   `xml:"proto"`
	Params []decl `xml:"param"`
}

type enum struct {
	Name      string `xml:"name,attr"`
	Value     string `xml:"value,attr"`
	BitPos    string `xml:"bitpos,attr"`
	Offset    *int   `xml:"offset,attr"`
	Extension int    `xml:"extnumber,attr"`
	Dir       string `xml:"dir,attr"`
	Extends   string `xml:"extends,attr"`
}

type document struct {
	Types    []typeDef `xml:"types>type"`
	Commands []command `xml:"commands>command"`
	Groups   []struct {
		Name  string `xml:"name,attr"`
		Enums []enum `xml:"enum"`
	} `xml:"enums"`
	Versions []struct {
		API   string `xml:"api,attr"`
		Enums []enum `xml:"require>enum"`
	} `xml:"feature"`
	Extensions []struct {
		Number int    `xml:"number,attr"`
		API    string `xml:"supported,attr"`
		Enums  []enum `xml:"require>enum"`
	} `xml:"extensions>extension"`
}

type constant struct {
	value    string // as a Go literal
	isResult bool
}

// registry holds definitions by their C names.
type registry struct {
	types     map[string]typeDef
	commands  map[string]command
	constants map[string]constant
}

func newRegistry() *registry {
	return &registry{map[string]typeDef{}, map[string]command{}, map[string]constant{}}
}

func readRegistry(path string) (*registry, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var doc document
	if err := xml.Unmarshal(text, &doc); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	r := newRegistry()
	for _, t := range doc.Types {
		if !foreign(t.API) {
			t.Members = ownDecls(t.Members)
			r.types[cmp.Or(t.NameAttr, t.Name, t.Function)] = t
		}
	}
	for _, c := range doc.Commands {
		if !foreign(c.API) && c.Proto.Name != "" {
			c.Params = ownDecls(c.Params)
			r.commands[c.Proto.Name] = c
		}
	}
	// An extension's command keeps its own name, which a driver has before it has the core one.
	for _, alias := range doc.Commands {
		if c, ok := r.commands[alias.Alias]; ok {
			c.Proto.Name = alias.Name
			r.commands[alias.Name] = c
		}
	}
	r.addConstants(&doc)
	return r, nil
}

func (r *registry) addConstants(doc *document) {
	for _, g := range doc.Groups {
		r.addEnums(g.Enums, g.Name, 0)
	}
	for _, v := range doc.Versions {
		if !foreign(v.API) {
			r.addEnums(v.Enums, "", 0)
		}
	}
	for _, x := range doc.Extensions {
		if !foreign(x.API) {
			r.addEnums(x.Enums, "", x.Number)
		}
	}
}

// foreign reports whether an api attribute leaves out plain Vulkan.
func foreign(api string) bool {
	return api != "" && !slices.Contains(strings.Split(api, ","), "vulkan")
}

func ownDecls(all []decl) []decl {
	return slices.DeleteFunc(all, func(d decl) bool { return foreign(d.API) })
}

var complements = strings.NewReplacer("(~0U)", "1<<32 - 1", "(~1U)", "1<<32 - 2", "(~2U)", "1<<32 - 3", "(~0ULL)", "1<<64 - 1")

func (r *registry) addEnums(enums []enum, group string, extension int) {
	for _, e := range enums {
		c := constant{isResult: cmp.Or(e.Extends, group) == "VkResult"}
		switch {
		case e.Value != "":
			c.value = complements.Replace(e.Value)
		case e.BitPos != "":
			c.value = "1 << " + e.BitPos
		case e.Offset != nil:
			c.value = e.Dir + strconv.Itoa(1e9+(cmp.Or(e.Extension, extension)-1)*1000+*e.Offset)
		default:
			continue // an alias or a reference
		}
		r.constants[e.Name] = c
	}
}

// subset returns the definitions with the given Go names, and the types that they need.
func (r *registry) subset(names map[string]bool) *subset {
	s := &subset{registry: newRegistry(), all: r}
	for name, c := range r.constants {
		if names[constantName(name)] {
			s.constants[name] = c
		}
	}
	for name := range r.types {
		if names[shortName(name)] {
			s.need(name)
		}
	}
	for name, c := range r.commands {
		if names[shortName(name)] {
			s.commands[name] = c
			for _, p := range c.Params {
				s.need(p.Type)
			}
		}
	}
	return s
}

type subset struct {
	*registry
	all *registry
}

func (s *subset) need(name string) {
	t := s.all.types[name]
	if _, done := s.types[name]; done || name == allocator || (t.Category != "struct" && t.Category != "handle") {
		return
	}
	s.types[name] = t
	for _, m := range t.Members {
		s.need(m.Type)
	}
}
